"""How does a file of labels, in whichever format its content shows, become one table?"""

import logging
from pathlib import Path

from ...errors import InputError
from .builder import ReadOptions, TableBuilder
from .fields import TOO_DEEP, FieldError, ids_of_files
from .label_file import LabelFile
from .readers import ONE_FILE_AN_IMAGE, PLAIN, reader_of
from .table import AnnotationTable
from .table_cache import cached_table
from .text_file import read_text

logger = logging.getLogger(__name__)


def read_annotations(
    path: Path, split: str = "", *, text: str = "", box_format: str = ""
) -> AnnotationTable:
    """Read regions or whole-image captions in one of the formats of docs/data.md.

    Nothing is left out here. Training skips what it cannot use, and scoring counts everything.
    The boxes are in pixels unless `origin.units` says that they await their images' sizes.

    Args:
        path: a file, or a folder with one file for each image.
        split: a value of the file's own "split" field, or a text file that lists images.
        text, box_format: as in `ReadOptions`.
    """
    if split and Path(split).is_file():
        return _listed_in(Path(split), read_annotations(path, text=text, box_format=box_format))
    options = ReadOptions(split, text, box_format)
    return cached_table(path, options, lambda: _read(path, options))


def read_boxes(path: Path) -> AnnotationTable:
    """Read the boxes of the same formats, or of COCO results. Captions need not be there."""
    table = _read(path, ReadOptions(needs_captions=False))
    if not table.boxes.size:
        raise InputError(f"{path} has no box.")
    return table


def _read(path: Path, options: ReadOptions) -> AnnotationTable:
    builder = TableBuilder(options)
    try:
        name = _read_folder(path, builder) if path.is_dir() else _read_file(path, builder)
    except RecursionError:
        raise InputError(f"{path}: {TOO_DEEP}") from None
    if options.box_format and name not in [reader.NAME for reader in PLAIN]:
        raise InputError(f"{path} is {name}, whose boxes have one form. Leave out --box-format.")
    try:
        table = builder.build(name)
    except FieldError as error:
        raise error.at(str(path)) from None
    return table if table.images_to_measure() else table.in_pixels(table.sizes)


def _read_file(path: Path, builder: TableBuilder) -> str:
    reader = reader_of(file := LabelFile(path))
    reader.read(file, builder)
    return reader.NAME


def _read_folder(path: Path, builder: TableBuilder) -> str:
    """Read every file that labels one image, at any depth, and return their format's name."""
    root = path.absolute().parent if path.name == "Sentences" else path
    root = root / "Annotations" if (root / "Annotations").is_dir() else root
    name, others = "", []
    for place in sorted(root.rglob("*")):
        relative = place.relative_to(root)
        is_hidden = any(part.startswith(".") for part in relative.parts)
        if place.suffix.lower() not in (".json", ".xml") or is_hidden or place.is_dir():
            continue
        file = LabelFile(place, relative.parent.as_posix())
        if reader := next((each for each in ONE_FILE_AN_IMAGE if each.recognises(file)), None):
            if name not in ("", reader.NAME):
                raise InputError(f"{place} is {reader.NAME}, and the files before it are {name}.")
            reader.read(file, builder)
            name = reader.NAME
        else:
            others.append(place)
    if not name:
        kinds = ", ".join(reader.NAME for reader in ONE_FILE_AN_IMAGE)
        cure = f" To read one file, name it, such as {others[0]}." if others else ""
        raise InputError(f"{path} is a folder, and holds no file of these kinds: {kinds}.{cure}")
    if others:
        logger.warning("%d files are not %s, and are left out: %s", len(others), name, others[0])
    return name


def _listed_in(path: Path, table: AnnotationTable) -> AnnotationTable:
    names = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    wanted = {*names, *ids_of_files(names)}
    images = enumerate(zip(table.image_ids, table.file_names, strict=True))
    rows = [row for row, known_as in images if not wanted.isdisjoint(known_as)]
    if not rows:
        raise InputError(f"{path} lists none of the annotations' images.")
    return table.select(rows)

"""How does a file of labels, in whichever format its content shows, become one table?"""

import logging
from pathlib import Path

from ...errors import InputError
from .builder import ReadOptions, TableBuilder
from .fields import TOO_DEEP, FieldError, ids_of_files
from .folders import folder_of, read_folder
from .label_file import LabelFile
from .readers import PLAIN, reader_of
from .table import AnnotationTable
from .table_cache import cached_table
from .text_file import read_text

logger = logging.getLogger(__name__)


def read_annotations(
    path: Path, split: str = "", *, text: str = "", box_format: str = ""
) -> AnnotationTable:
    """Read regions or whole-image captions in one of the formats of docs/data.md.

    `origin.skipped` counts what the file holds besides, and a warning says so. Odd boxes and
    captions are kept: training skips what it cannot use, and scoring counts everything.
    The boxes are in pixels unless `origin.units` says that they await their images' sizes.

    Args:
        path: a file, or a folder with one file for each image.
        split: a value of the file's own "split" field, or a text file that lists images.
        text, box_format: as in `ReadOptions`.
    """
    if split and Path(split).is_file():
        return _listed_in(Path(split), read_annotations(path, text=text, box_format=box_format))
    options = ReadOptions(split, text, box_format)
    return _with_warning(cached_table(path, options, lambda: _read(path, options)), path)


def read_boxes(path: Path) -> AnnotationTable:
    """Read the boxes of the same formats, or of COCO results, each with any class as its phrase."""
    table = _read(path, ReadOptions(needs_captions=False))
    if not table.boxes.size:
        raise InputError(f"{path} has no box.")
    return _with_warning(table, path)


def _with_warning(table: AnnotationTable, path: Path) -> AnnotationTable:
    for reason, count in table.origin.skipped.items():
        logger.warning("%s: skipped as %s: %d.", path, reason, count)
    return table


def _read(path: Path, options: ReadOptions) -> AnnotationTable:
    builder = TableBuilder(options)
    try:
        if folder := folder_of(path):
            name = read_folder(folder, builder)
        else:
            reader = reader_of(file := LabelFile(path))
            reader.read(file, builder)
            name = reader.NAME
    except RecursionError:
        raise InputError(f"{path}: {TOO_DEEP}") from None
    if options.box_format and name not in [reader.NAME for reader in PLAIN]:
        raise InputError(f"{path} is {name}, whose boxes have one form. Leave out --box-format.")
    try:
        table = builder.build(name)
    except FieldError as error:
        raise error.at(str(path)) from None
    return table if table.images_to_measure() else table.in_pixels(table.sizes)


def _listed_in(path: Path, table: AnnotationTable) -> AnnotationTable:
    names = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    wanted = {*names, *ids_of_files(names)}
    images = enumerate(zip(table.image_ids, table.file_names, strict=True))
    rows = [row for row, known_as in images if not wanted.isdisjoint(known_as)]
    if not rows:
        raise InputError(f"{path} lists none of the annotations' images.")
    return table.select(rows)

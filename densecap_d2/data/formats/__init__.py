"""Annotation files, in whichever format their content shows."""

from pathlib import Path

from ...errors import InputError
from .builder import TableBuilder
from .delimited import read_delimited
from .entities import read_entities
from .fields import ids_of_files
from .json_formats import read_json
from .table import AnnotationTable
from .table_cache import cached_table
from .text_file import first_characters, read_text


def read_annotations(path: Path, split: str = "") -> AnnotationTable:
    """Read regions or whole-image captions in one of the formats of docs/data.md.

    Nothing is left out here. Training skips what it cannot use, and scoring counts everything.

    Args:
        split: a value of the file's own "split" field, or a text file that lists images.
    """
    if split and Path(split).is_file():
        return _listed_in(Path(split), read_annotations(path))
    return cached_table(path, split, lambda: _read(path, split))


def read_boxes(path: Path) -> AnnotationTable:
    """The same formats, and COCO's instances and results. Captions need not be there."""
    table = _read(path, "", needs_captions=False)
    if not table.boxes.size:
        raise InputError(f"{path} has no box.")
    return table


def _read(path: Path, split: str, *, needs_captions: bool = True) -> AnnotationTable:
    builder = TableBuilder(needs_captions=needs_captions)
    start = "<" if path.is_dir() else first_characters(path)
    if start[0] == "<":
        read_entities(path, builder)
    elif _is_json(start):
        read_json(path, builder, split)
    else:
        read_delimited(path, builder, split)
    table = builder.build()
    if split and (not table or start[0] == "<"):
        raise InputError(f'No image of {path} has the split "{split}", and no file has that name.')
    if not table:
        raise InputError(f"{path} lists no image.")
    boxes = table.boxes
    if boxes.size and boxes.max() <= 1 and (boxes % 1).any():
        raise InputError(f"{path}: every box lies between 0 and 1. Give boxes in pixels.")
    return table


def _is_json(start: str) -> bool:
    """A title such as "[draft] regions" above a table is no list."""
    return start[0] == "{" or (start[0] == "[" and not start[1:].lstrip()[:1].isalpha())


def _listed_in(path: Path, table: AnnotationTable) -> AnnotationTable:
    names = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    wanted = {*names, *ids_of_files(names)}
    images = enumerate(zip(table.image_ids, table.file_names, strict=True))
    rows = [row for row, known_as in images if not wanted.isdisjoint(known_as)]
    if not rows:
        raise InputError(f"{path} lists none of the annotations' images.")
    return table.select(rows)

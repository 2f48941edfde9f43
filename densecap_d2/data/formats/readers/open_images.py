"""Reads Open Images' table of boxes, whose corners are fractions of the image's sides."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from ....storage.files import stamp
from .. import fields
from ..builder import TableBuilder
from ..columns import columns_of
from ..delimited import find_header, read_rows
from ..fields import FieldError
from ..label_file import LabelFile
from ..records import add_record
from .csv_table import add_rows

NAME = "Open Images' CSV"

_CORNERS = ("XMin", "XMax", "YMin", "YMax")
_COLUMNS = ("ImageID", "LabelName", *_CORNERS)
_MACHINE_ID = re.compile(r"/[mg]/\w+")
# FiftyOne's download keeps the names in the last of these.
_NAME_FILES = ("*class-descriptions*.csv", "../*class-descriptions*.csv", "../metadata/classes.csv")


def recognises(file: LabelFile) -> bool:
    """Return whether the file has Open Images' columns, and its first box is not in pixels."""
    if header := file.header_with(*_COLUMNS):
        for _, cells in read_rows(file.path, header):
            row = dict(zip(header.cells, cells, strict=False))
            with suppress(KeyError, ValueError):
                return all(float(row[key].replace(",", ".")) <= 1.01 for key in _CORNERS)
    return False


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add each row. Its "LabelName" is an id, which the class descriptions beside it explain."""
    header = file.header_with(*_COLUMNS)
    assert header is not None
    builder.units, builder.foreign_paths = "width_and_height", True
    names = _class_descriptions(file.path.parent, builder)

    def add_row(builder: TableBuilder, record: dict[str, Any]) -> None:
        label, columns = record["LabelName"], columns_of(record)
        record["LabelName"] = names.get(label, label)
        is_caption = columns.key("class") == "LabelName" and not columns.key("caption")
        is_needed = is_caption and builder.options.needs_captions and not builder.options.text
        if is_needed and _MACHINE_ID.fullmatch(record["LabelName"]):
            raise FieldError(
                f"the class {label} has no name. Put Open Images' class-descriptions.csv, with "
                "that class in it, beside this file."
            )
        if any(fields.number(record[key] or 0, key) > 1.5 for key in _CORNERS):
            raise FieldError("its corners are not from 0 to 1, as those of the first box are.")
        if (name := record["ImageID"]) and not fields.looks_like_image(name):
            record["ImageID"] = f"{name}.jpg"  # An id that is all digits keeps its leading zeros.
        add_record(builder, record)

    add_rows(file, header, builder, add=add_row)


def _class_descriptions(folder: Path, builder: TableBuilder) -> dict[str, str]:
    names: dict[str, str] = {}
    for path in (path for pattern in _NAME_FILES for path in sorted(folder.glob(pattern))):
        lines = [] if path.name.startswith(".") else LabelFile(path).first_lines
        if first := find_header(lines, lambda c: len(c) > 1 and bool(_MACHINE_ID.fullmatch(c[0]))):
            rows = (cells for _, cells in read_rows(path, first._replace(line=first.line - 1)))
            names = {cells[0].strip(): cells[1].strip() for cells in rows if cells[1:]} | names
            builder.companions[str(path.resolve())] = stamp(path)
    return names

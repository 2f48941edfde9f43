"""Reads the result.json of densecap-pytorch's describe.py."""

from typing import Any

from .. import fields, shapes
from ..builder import TableBuilder
from ..fields import field, parse_each, parse_parts, shown
from ..label_file import LabelFile

NAME = "densecap-pytorch's results"


def recognises(file: LabelFile) -> bool:
    """Return whether the file is an object of lists whose items have a "cap"."""
    first = next((v[0] for v in file.first.values() if isinstance(v, list) and v), None)
    return isinstance(first, dict) and "cap" in first and not file.json.is_list


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add the regions under each image's path. They are corners in the original pixels."""
    builder.foreign_paths = True

    def add_region(row: int, region: Any) -> None:
        box, text = shapes.from_corners(field(region, "box")), fields.caption(field(region, "cap"))
        builder.add_phrase(row, box, text, fields.number(field(region, "score"), "score"))

    def add_image(name: str) -> None:
        row = builder.add_image(None, fields.file_name(name))
        parse_parts(file.first[name], "region", lambda region: add_region(row, region))

    parse_each(((f"{file.path}, {shown(name)}", name) for name in file.first), add_image)

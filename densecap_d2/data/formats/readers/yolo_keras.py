"""Reads keras-yolo3's lines: an image's path, then "x1,y1,x2,y2,class" for each of its boxes."""

import re

from .. import fields, shapes
from ..builder import TableBuilder
from ..class_names import find_class_names
from ..fields import FieldError, parse_each, shown
from ..label_file import LabelFile
from ..text_file import numbered_lines

NAME = "YOLO Keras"

_BOX = re.compile(r"\s(-?[\d.]+(?:,-?[\d.]+){4})(?!\S)")


def recognises(file: LabelFile) -> bool:
    """Return whether the first line that is more than an image's name goes on with such a box."""
    lines = (line for _, line in numbered_lines(file.path)) if file.syntax == "text" else ()
    name, *boxes = _BOX.split(next((x for x in lines if not fields.looks_like_image(x)), ""))
    return bool(boxes) and fields.looks_like_image(name.strip('"'))


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add each line's image. Its classes are numbers in the list beside the file."""
    names, builder.foreign_paths = find_class_names(file.path.parent, builder), True

    def add_line(line: str) -> None:
        name, *parts = _BOX.split(line)
        if not fields.looks_like_image(name := name.strip('"')) or "".join(parts[1::2]).strip():
            raise FieldError(
                f'expected an image, then "x1,y1,x2,y2,class" for each box: {shown(line)}'
            )
        row = builder.add_image(None, fields.file_name(name))
        for *corners, label in (box.split(",") for box in parts[::2]):
            builder.add_region(row, shapes.from_corners(corners), {}, names.of(label))

    parse_each(numbered_lines(file.path), add_line)

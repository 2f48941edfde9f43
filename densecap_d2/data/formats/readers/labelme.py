"""Reads LabelMe's JSON, as AnyLabeling also writes it."""

import math
from typing import Any

from .. import fields, shapes
from ..builder import TableBuilder
from ..fields import field, parse_each, parse_parts
from ..label_file import LabelFile

NAME = "LabelMe"


def recognises(file: LabelFile) -> bool:
    """Return whether the file has "shapes" and an "imagePath"."""
    return {"shapes", "imagePath"} <= file.first.keys()


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add the file's one image. A caption is a shape's description, or else its label."""

    def add_image(record: Any) -> None:
        name = field(record, "imagePath")
        size = fields.image_size(record.get("imageHeight"), record.get("imageWidth"))
        row = builder.add_sole_image(file.folder, name, size)
        parse_parts(field(record, "shapes"), "shape", lambda shape: _add(builder, row, shape))

    parse_each(file.records(), add_image)


def _add(builder: TableBuilder, row: int, shape: Any) -> None:
    points = field(shape, "points")
    box = shapes.bounds(points)
    if shape.get("shape_type") == "circle":  # The points are its centre and one on its rim.
        radius = math.hypot(*box[2:])
        box = shapes.ellipse([*points[0], radius, radius])
    attributes = fields.mapping(shape.get("attributes") or {}, '"attributes"')
    # An empty description is the tool's default, and must not hide an attribute.
    texts = {name: shape[name] for name in ("description", "text") if shape.get(name)}
    builder.add_region(row, box, attributes | texts, shape.get("label"))

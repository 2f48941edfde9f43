"""Reads LabelMe's JSON, as AnyLabeling also writes it."""

import math
from collections import defaultdict
from typing import Any

from .. import fields, shapes
from ..builder import TableBuilder
from ..fields import Box, FieldError, field, parse_each, parse_parts, shown
from ..label_file import LabelFile

NAME = "LabelMe"

_OUTLINES = (
    "rectangle",
    "oriented_rectangle",
    "rotation",
    "quadrilateral",
    "cuboid",
    "polygon",
    "mask",
    "line",
    "linestrip",
    "point",
    "points",
)


def recognises(file: LabelFile) -> bool:
    """Return whether the file has "shapes" and an "imagePath"."""
    return {"shapes", "imagePath"} <= file.first.keys()


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add the file's one image. A caption is a shape's description, or else its label."""

    def add_image(record: Any) -> None:
        name = field(record, "imagePath")
        size = fields.image_size(record.get("imageHeight"), record.get("imageWidth"))
        row = builder.add_sole_image(file.folder, name, size)
        boxes = parse_parts(field(record, "shapes"), "shape", _box)
        instances = defaultdict(list)
        for index, shape in enumerate(record["shapes"]):
            group = shape.get("group_id")
            instances[index if group is None else f"{group} {shape.get('label')}"].append(index)
        for indices in instances.values():
            parts = [record["shapes"][index] for index in indices]
            _add(builder, row, shapes.union(boxes[index] for index in indices), parts)

    parse_each(file.records(), add_image)


def _box(shape: Any) -> Box:
    box, kind = shapes.bounds(points := field(shape, "points")), shape.get("shape_type")
    if kind == "circle":  # The points are its centre and one on its rim.
        return shapes.ellipse([*points[0], *[math.hypot(*box[2:])] * 2])
    if kind and kind not in _OUTLINES:
        raise FieldError(f"the shape {shown(kind)} is not one of LabelMe's.")
    return box


def _add(builder: TableBuilder, row: int, box: Box, parts: list[Any]) -> None:
    """Add the shapes of one label and group as one region, with each of their descriptions."""
    attributes: dict[str, Any] = {}
    for part in parts:
        attributes |= fields.mapping(part.get("attributes") or {}, '"attributes"')
    for name in ("description", "text"):
        # An empty description is the tool's default, and must not hide an attribute.
        if texts := [fields.caption(part[name]) for part in parts if part.get(name)]:
            attributes[name] = tuple(dict.fromkeys(texts))
    score = fields.optional_number(parts[0].get("score"), "score")
    builder.add_region(row, box, attributes, parts[0].get("label"), score)

"""Reads the exports and projects of the VGG Image Annotator 1 and 2, as JSON or CSV."""

import math
from typing import Any

from .. import fields, shapes
from ..builder import TableBuilder
from ..columns import CLASS_NAMES, plain
from ..delimited import read_json_cells
from ..fields import Box, FieldError, field, parse_each, parse_parts, shown
from ..label_file import LabelFile

NAME = "VIA"

_COLUMNS = ("filename", "region_shape_attributes", "region_attributes")


def recognises(file: LabelFile) -> bool:
    """Return whether the file has VIA's header, or is an object of images with "regions"."""
    first = next(iter(_images(file).values()), None)
    is_json = isinstance(first, dict) and {"filename", "regions"} <= first.keys()
    return is_json or file.header_with(*_COLUMNS) is not None


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add each image with its regions."""

    def add_row(record: Any) -> None:
        row = builder.add_image(None, fields.file_name(field(record, "filename")))
        if shape := field(record, "region_shape_attributes"):  # An image with no region has "{}".
            _add(builder, row, shape, field(record, "region_attributes"))

    def add_image(record: Any) -> None:
        row = builder.add_image(None, fields.file_name(field(record, "filename")))
        regions = field(record, "regions")
        parse_parts(
            list(regions.values()) if isinstance(regions, dict) else regions,  # VIA 1 numbers them.
            "region",
            lambda r: _add(builder, row, field(r, "shape_attributes"), r.get("region_attributes")),
        )

    builder.foreign_paths = True
    if header := file.header_with(*_COLUMNS):
        parse_each(read_json_cells(file.path, header), add_row)
    else:
        images = _images(file).items()
        parse_each(((f"{file.path}, {shown(key)}", image) for key, image in images), add_image)


def _images(file: LabelFile) -> dict[str, Any]:
    images = file.first.get("_via_img_metadata", file.first)
    return images if isinstance(images, dict) else {}


def _add(builder: TableBuilder, row: int, shape: Any, attributes: Any) -> None:
    """Add a region. VIA has no classes, so an attribute with such a name stands for one."""
    attributes = dict(fields.mapping(attributes or {}, '"region_attributes"'))
    name = next((key for key in attributes if plain(key) in (*CLASS_NAMES, "type")), None)
    class_name = attributes.get(name) if builder.options.text else attributes.pop(name, None)
    builder.add_region(row, _box(shape), attributes, class_name)


def _box(shape: Any) -> Box:
    kind = field(shape, "name")
    if kind == "rect":
        return fields.box([field(shape, key) for key in ("x", "y", "width", "height")])
    if kind in ("polygon", "polyline"):
        return shapes.bounds(fields.columns_side_by_side(shape, "all_points_x", "all_points_y"))
    if kind in ("circle", "ellipse", "point"):
        radii = [shape.get(key, shape.get("r", 0)) for key in ("rx", "ry")]
        degrees = math.degrees(fields.number(shape.get("theta", 0), "theta"))
        return shapes.ellipse([field(shape, "cx"), field(shape, "cy"), *radii], degrees)
    raise FieldError(f"the shape {shown(kind)} is not one of VIA's.")

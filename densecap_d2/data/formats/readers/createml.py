"""Reads Apple's CreateML JSON, in which a box's x and y are its centre."""

import posixpath
from typing import Any

from .. import fields, shapes
from ..builder import TableBuilder
from ..fields import field, parse_each, parse_parts
from ..label_file import LabelFile

NAME = "CreateML"

_IMAGE = ("image", "imagefilename", "imageFilename")
_REGIONS = ("annotations", "annotation")


def recognises(file: LabelFile) -> bool:
    """Return whether an image's annotations have "coordinates", or no image has any."""
    keys = file.first.keys()
    if keys.isdisjoint(_IMAGE) or keys.isdisjoint(_REGIONS):
        return False
    if (regions := file.first_filled(*_REGIONS)) is None:
        return keys <= {*_IMAGE, *_REGIONS, "verified"}
    return isinstance(regions, list) and "coordinates" in fields.keys(regions[0])


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add each image with its labelled boxes."""
    builder.foreign_paths = True

    def add_region(row: int, region: Any) -> None:
        place = field(region, "coordinates")
        box = shapes.from_centre([field(place, key) for key in ("x", "y", "width", "height")])
        score = fields.optional_number(region.get("confidence"), "confidence")
        builder.add_region(row, box, {}, field(region, "label"), score)

    def add_image(record: Any) -> None:
        name = posixpath.join(file.folder, fields.file_name(field(record, *_IMAGE)))
        row = builder.add_image(None, posixpath.normpath(name))
        parse_parts(field(record, *_REGIONS) or [], "annotation", lambda r: add_region(row, r))

    parse_each(file.records("image"), add_image)

"""Reads ODVG, the training lines of Open-GroundingDino and MM-Grounding-DINO."""

from typing import Any

from .. import fields, shapes
from ..builder import TableBuilder
from ..fields import FieldError, field, parse_each, parse_parts
from ..label_file import LabelFile

NAME = "ODVG"

_PARTS = {"grounding": "regions", "detection": "instances", "referring": "instances"}


def recognises(file: LabelFile) -> bool:
    """Return whether a record has a "filename" and an object such as "grounding"."""
    return "filename" in file.first and any(isinstance(file.first.get(k), dict) for k in _PARTS)


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add each line's phrases and detected classes. The boxes are corners."""

    def add_line(record: Any) -> None:
        name = fields.file_name(field(record, "filename"))
        size = fields.image_size(record.get("height"), record.get("width"))
        row = builder.add_image(None, name, size)
        if not (parts := [part for part in _PARTS if part in record]):
            raise FieldError('it has neither "grounding" nor "detection".')
        for part in parts:
            regions = field(record[part], _PARTS[part])
            parse_parts(regions, "region", lambda region: _add(builder, row, region))

    parse_each(file.records(), add_line)


def _add(builder: TableBuilder, row: int, region: Any) -> None:
    boxes = fields.listed(field(region, "bbox"), '"bbox"')
    phrases = region.get("phrase", region.get("exp"))
    attributes = {"phrase": tuple(phrases) if isinstance(phrases, list) else phrases}
    # One phrase may have several boxes.
    for box in boxes if boxes and isinstance(boxes[0], list) else [boxes]:
        class_name = region.get("category", region.get("label"))
        builder.add_region(row, shapes.from_corners(box), attributes, class_name)

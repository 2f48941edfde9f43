"""Reads GRiT's results. Its Visual Genome evaluator adds a "logit" and rescales the boxes."""

from typing import Any

from .. import fields
from ..builder import TableBuilder
from ..fields import FieldError, field, parse_each
from ..label_file import LabelFile

NAME = "GRiT's results"

_LONG_SIDE = 720


def recognises(file: LabelFile) -> bool:
    """Return whether a record has "object_descriptions"."""
    return "object_descriptions" in file.first


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add the regions with their scores."""
    is_scaled = "logit" in file.first
    builder.units = "long_side" if is_scaled else "pixels"

    def add_region(record: Any) -> None:
        row = builder.add_image(fields.image_id(field(record, "image_id")), None)
        if ("logit" in record) != is_scaled:
            raise FieldError('only some records have a "logit", the sign of rescaled boxes.')
        box = fields.box(field(record, "bbox"))
        builder.add_phrase(
            row,
            fields.box([number / _LONG_SIDE for number in box]) if is_scaled else box,
            fields.caption(field(record, "object_descriptions")),
            fields.number(field(record, "score"), "score"),
        )

    parse_each(file.records("result"), add_region)

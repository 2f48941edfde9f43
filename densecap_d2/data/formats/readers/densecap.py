"""Reads the results.json of the original DenseCap's run_model.lua."""

from typing import Any

from .. import fields
from ..builder import TableBuilder
from ..fields import FieldError, field, parse_each, parse_parts
from ..label_file import LabelFile

NAME = "DenseCap's results"


def recognises(file: LabelFile) -> bool:
    """Return whether the file has "results" beside the options of the run."""
    return {"results", "opt"} <= file.first.keys()


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add the regions. Their pixels count from 1, in an image scaled to `opt.image_size`."""
    builder.units = "long_side"

    def add_image(result: Any, long_side: float) -> None:
        row = builder.add_image(None, fields.file_name(field(result, "img_name")))
        for box, text, score in fields.columns_side_by_side(result, "boxes", "captions", "scores"):
            x, y, width, height = fields.box(box)
            scaled = fields.box([number / long_side for number in (x - 1, y - 1, width, height)])
            builder.add_phrase(row, scaled, fields.caption(text), fields.number(score, "a score"))

    def add_run(run: Any) -> None:
        long_side = fields.number(field(field(run, "opt"), "image_size"), "opt.image_size")
        if long_side < 1:
            raise FieldError(f"opt.image_size is {long_side:g}, and no image is that small.")
        parse_parts(field(run, "results"), "result", lambda result: add_image(result, long_side))

    parse_each(file.records(), add_run)

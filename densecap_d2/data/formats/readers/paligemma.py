"""Reads PaliGemma's detection lines, whose boxes are y1, x1, y2, x2 in 1,024ths of each side."""

import re
from typing import Any

from .. import fields, shapes
from ..builder import TableBuilder
from ..fields import FieldError, parse_each, shown
from ..label_file import LabelFile
from .florence2 import add_prompted_image

NAME = "PaliGemma's JSONL"

_REGION = re.compile(r"<loc(\d{4})>\s*" * 4 + r"((?:(?!<loc).)*)")
_MARKUP = re.compile(r"<seg\d+>|<[be]os>|<pad>")


def recognises(file: LabelFile) -> bool:
    """Return whether a record's prompt asks to detect, or its answer has PaliGemma's tokens."""
    prefix, suffix = (str(file.first.get(key)) for key in ("prefix", "suffix"))
    asks = prefix.removeprefix("<image>").startswith(("detect ", "segment "))
    return "suffix" in file.first and (asks or bool(_REGION.search(suffix)))


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add the regions of each line, which semicolons part."""
    builder.units = "width_and_height"

    def add_line(record: Any) -> None:
        row, _, suffix = add_prompted_image(builder, record)
        suffix = _MARKUP.sub("", suffix)
        if rest := _REGION.sub("", suffix).strip():
            raise FieldError(f"{shown(rest)} does not follow four <locNNNN> tokens.")
        for *numbers, text in _REGION.findall(suffix):
            y1, x1, y2, x2 = (int(number) / 1024 for number in numbers)
            box = shapes.from_corners([x1, y1, x2, y2])
            builder.add_phrase(row, box, fields.caption(text.strip(" ;\n")), is_class=True)

    parse_each(file.records(), add_line)

"""Reads Florence-2's training lines, whose boxes are tokens that count 1,000 bins of each side."""

import re
from typing import Any

from .. import fields, shapes
from ..builder import TableBuilder
from ..fields import Box, FieldError, field, parse_each, shown
from ..label_file import LabelFile

NAME = "Florence-2's JSONL"

_BINS = 1000
_TOKENS = re.compile(r"((?:<loc_\d{1,4}>\s*)+)")
_MARKUP = re.compile(r"</?s>|<pad>|</?poly>|<sep>")


def recognises(file: LabelFile) -> bool:
    """Return whether a record has a "prefix" and a "suffix"."""
    return {"prefix", "suffix"} <= file.first.keys()


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add the regions of each line, or its caption of the whole image."""
    builder.units = "width_and_height"

    def add_line(record: Any) -> None:
        row, prefix, suffix = add_prompted_image(builder, record)
        for box, text in _regions(prefix + str(record.get("region", "")), _MARKUP.sub("", suffix)):
            builder.add_phrase(row, box, fields.caption(text.strip()))

    parse_each(file.records(), add_line)


def add_prompted_image(builder: TableBuilder, record: Any) -> tuple[int, str, str]:
    """Add the image of a line, and return its row, the prompt and the answer."""
    name = fields.file_name(field(record, "image", "file_name"))
    size = fields.image_size(record.get("height"), record.get("width"))
    prefix, suffix = (fields.text(field(record, key), key) for key in ("prefix", "suffix"))
    return builder.add_image(None, name, size), prefix, suffix


def _regions(prefix: str, suffix: str) -> list[tuple[Box | None, str]]:
    if asked := _TOKENS.search(prefix):  # The prompt gives the box, and the answer describes it.
        return [(box, _TOKENS.sub("", suffix)) for box in _boxes(asked[0], is_outline=False)]
    *parts, rest = _TOKENS.split(suffix)
    if not parts and rest.strip() and "<loc" not in rest:
        if (
            not re.search(r"caption>|^caption|^describe", prefix, re.IGNORECASE)
            or "REGION" in prefix
        ):
            raise FieldError(f"the task {shown(prefix)} has no <loc_N> tokens, and is no caption.")
        return [(None, rest)]
    if rest.strip():
        raise FieldError(f"{shown(rest)} is not followed by the four <loc_N> tokens of its box.")
    is_outline = "OCR" in prefix or "SEGMENTATION" in prefix
    asked_for = prefix.partition(">")[2] if "SEGMENTATION" in prefix else ""
    pairs = zip(parts[::2], parts[1::2], strict=True)
    return [
        (box, text or asked_for) for text, tokens in pairs for box in _boxes(tokens, is_outline)
    ]


def _boxes(tokens: str, is_outline: bool) -> list[Box]:
    numbers = [(int(number) + 0.5) / _BINS for number in re.findall(r"\d+", tokens)]
    if len(numbers) % (2 if is_outline else 4) or max(numbers) > 1.001:
        raise FieldError(f"{shown(tokens)} is not four tokens for each box, from 0 to 999.")
    if is_outline:
        return [shapes.bounds(list(zip(numbers[::2], numbers[1::2], strict=True)))]
    return [shapes.from_corners(numbers[start : start + 4]) for start in range(0, len(numbers), 4)]

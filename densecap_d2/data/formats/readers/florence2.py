"""Reads Florence-2's training lines, whose boxes are tokens that count 1,000 bins of each side."""

import re
from typing import Any

from .. import fields, shapes
from ..builder import TableBuilder
from ..fields import Box, FieldError, field, parse_each, shown
from ..label_file import LabelFile

NAME = "Florence-2's JSONL"

_BINS = 1000
_POINTS = r"<loc_\d{1,4}>(?:<loc_\d{1,4}>|<sep>|\s)*"
# Each <poly> is one instance, and <sep> parts the pieces of its outline.
_TOKENS = re.compile(rf"(<poly>\s*{_POINTS}</poly>|{_POINTS})")
_MARKUP = re.compile(r"</?s>|<pad>")
_STRAY = re.compile(r"</?poly>|<sep>|<loc")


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
        return [(box, _TOKENS.sub("", suffix)) for box in _boxes(asked[0])]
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
    if stray := next(filter(_STRAY.search, parts[::2]), None):
        raise FieldError(f"{shown(stray)} has a token that belongs to no box or polygon.")
    text = prefix.partition(">")[2] if "SEGMENTATION" in prefix else ""
    regions: list[tuple[Box | None, str]] = []
    for before, tokens in zip(parts[::2], parts[1::2], strict=True):
        text = before.strip() or text
        regions += [(box, text) for box in _boxes(tokens, prefix)]
    return regions


def _boxes(tokens: str, task: str = "") -> list[Box]:
    numbers = [(int(number) + 0.5) / _BINS for number in re.findall(r"\d+", tokens)]
    is_outline = "<poly>" in tokens or "<sep>" in tokens or "SEGMENTATION" in task
    is_quad = "OCR" in task and len(numbers) % 8 == 0
    if len(numbers) % (2 if is_outline else 4) or max(numbers) > 1.001:
        raise FieldError(f"{shown(tokens)} is not four tokens for each box, from 0 to 999.")
    if is_outline:
        return [shapes.outline(numbers)]
    step, box_of = (8, shapes.outline) if is_quad else (4, shapes.from_corners)
    return [box_of(numbers[start : start + step]) for start in range(0, len(numbers), step)]

"""Numbered boxes on the image, and their captions beside it, where none can cover another."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from ..metrics.boxes import share_half
from .canvas import INK, PALETTE, fitted, font, wrap

_LONG_SIDE = 640
_TEXT_WIDTH = 330
_TAG = 24
_LINE = 22
_GAP = 10


def draw_regions(
    pixels: NDArray[np.uint8], boxes: Sequence[Sequence[float]], captions: Sequence[str]
) -> Image.Image:
    """
    Args:
        pixels: (height, width, 3), RGB.
        boxes: x1, y1, x2, y2 in its pixels, the most important first; none for captions of it all.
    """
    photo, scale = fitted(pixels, _LONG_SIDE)
    wrapped = [wrap(caption, font(17), _TEXT_WIDTH) for caption in captions]
    text_height = _GAP + sum(len(lines) * _LINE + _GAP for lines in wrapped)
    size = photo.width + _TAG + _TEXT_WIDTH + 3 * _GAP, max(photo.height, text_height)
    picture = Image.new("RGB", size, "white")

    pen = ImageDraw.Draw(photo)
    limits = np.array([photo.width, photo.height] * 2) - 1
    corners = (np.reshape(boxes, (-1, 4)) * scale).clip(0, limits)
    corners[:, 2:] = np.maximum(corners[:, 2:], corners[:, :2])
    for index in reversed(range(len(corners))):
        pen.rectangle(corners[index].tolist(), outline=PALETTE[index % len(PALETTE)], width=3)
    picture.paste(photo)

    pen = ImageDraw.Draw(picture)
    tags: list[tuple[float, float]] = []
    top = _GAP
    for index, box in enumerate(corners):
        tags.append(_free_corner(box, tags))
        _draw_tag(pen, tags[-1], index)
    for index, lines in enumerate(wrapped):
        _draw_tag(pen, (photo.width + _GAP, top), index)
        for line in lines:
            pen.text((photo.width + _TAG + 2 * _GAP, top + 2), line, INK, font(17))
            top += _LINE
        top += _GAP
    return picture


def without_repeats(results: Iterable[Mapping[str, Any]]) -> Iterator[Mapping[str, Any]]:
    """Leave out what says again, of much the same place, what an earlier result said.

    Second guesses at a box raise mAP, but they crowd a picture.
    """
    said: dict[str, list[Sequence[float]]] = {}
    for result in results:
        places = said.setdefault(result["caption"], [])
        if "bbox" in result:
            if any(share_half(result["bbox"], place) for place in places):
                continue
            places.append(result["bbox"])
        yield result


def _free_corner(box: NDArray[np.float64], taken: list[tuple[float, float]]) -> tuple[float, float]:
    """The first corner of the box whose tag would cover no other."""
    left, top = box[:2]
    right, bottom = np.maximum(box[2:] - _TAG, 0)
    for x, y in ((left, top), (right, top), (left, bottom), (right, bottom)):
        if all(max(abs(x - u), abs(y - v)) >= _TAG for u, v in taken):
            return x, y
    return (left + right) / 2, top


def _draw_tag(pen: ImageDraw.ImageDraw, corner: tuple[float, float], index: int) -> None:
    x, y = corner
    pen.rectangle((x, y, x + _TAG, y + _TAG), PALETTE[index % len(PALETTE)])
    pen.text((x + _TAG / 2, y + _TAG / 2), str(index + 1), INK, font(15), anchor="mm")

"""Draws regions: as numbered boxes with their captions beside the image, or as a sheet of crops."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from ..metrics.boxes import share_half
from ..structures.boxes import to_corners
from .canvas import PALETTE, contact_sheet, resize_long_side
from .lettering import draw_text, text_width, wrap

_LONG_SIDE = 640
_TEXT_WIDTH = 330
_TAG = 24
_LINE = 22
_GAP = 10
_CROP_SIDE = 220
_CROP_LINE = 18
_CROP_MARGIN = 0.15  # This share of the box is shown around it.


def draw_regions(
    pixels: NDArray[np.uint8], boxes: Sequence[Sequence[float]], captions: Sequence[str]
) -> Image.Image:
    """Draw numbered boxes on the image, and their captions beside it, where none covers another.

    Args:
        pixels: (height, width, 3), RGB.
        boxes: x1, y1, x2, y2 in its pixels, the most important first; none for captions of it all.
    """
    photo, scale = resize_long_side(pixels, _LONG_SIDE)
    wrapped = [wrap(caption, 17, _TEXT_WIDTH) for caption in captions]
    text_height = _GAP + sum(len(lines) * _LINE + _GAP for lines in wrapped)
    size = photo.width + _TAG + _TEXT_WIDTH + 3 * _GAP, max(photo.height, text_height)
    picture = Image.new("RGB", size, "white")

    pen = ImageDraw.Draw(photo)
    limits = np.array([photo.width, photo.height] * 2) - 1
    corners = (np.reshape(boxes, (-1, 4)) * scale).clip(0, limits)
    corners[:, 2:] = np.maximum(corners[:, 2:], corners[:, :2])
    for index in reversed(range(len(corners))):
        pen.rectangle(corners[index].tolist(), outline=PALETTE[index % len(PALETTE)], width=3)
    tags: list[tuple[float, float]] = []
    for index, box in enumerate(corners):
        tags.append(_free_corner(box, tags, photo.size))
        _draw_tag(photo, tags[-1], index)
    picture.paste(photo)

    top = _GAP
    for index, lines in enumerate(wrapped):
        _draw_tag(picture, (photo.width + _GAP, top), index)
        for line in lines:
            draw_text(picture, (photo.width + _TAG + 2 * _GAP, top + 2), line, 17)
            top += _LINE
        top += _GAP
    return picture


def draw_crops(
    title: str, crops: Iterable[tuple[NDArray[np.uint8], Sequence[float], Sequence[str]]]
) -> Image.Image:
    """Draw a sheet of regions, each cut from its image with a little of its surroundings.

    Args:
        crops: an image, a box in it as x, y, width, height, and two lines to put under it.
    """
    panels = []
    for pixels, box, lines in crops:
        corners, margin = to_corners(box).reshape(2, 2), _CROP_MARGIN * max(box[2:]) + 1
        (left, top), (right, bottom) = (corners + np.c_[[-margin, margin]]).clip(min=0).astype(int)
        photo, scale = resize_long_side(pixels[top:bottom, left:right], _CROP_SIDE)
        outline = (scale * (corners - [left, top])).ravel().tolist()
        ImageDraw.Draw(photo).rectangle(outline, outline=PALETTE[2], width=3)
        panel = Image.new("RGB", (_CROP_SIDE, _CROP_SIDE + 2 * _CROP_LINE + 4), "white")
        panel.paste(photo, (0, _CROP_SIDE - photo.height))
        for row, line in enumerate(lines):
            corner = 0, _CROP_SIDE + 4 + row * _CROP_LINE
            draw_text(panel, corner, wrap(line, 14, _CROP_SIDE)[0], 14)
        panels.append(panel)
    return contact_sheet(title, panels, columns=5)


def without_repeats(results: Iterable[Mapping[str, Any]]) -> Iterator[Mapping[str, Any]]:
    """Yield the results that do not repeat an earlier one's caption in much the same place.

    Second guesses at a box raise mAP, but they crowd a picture.
    """
    boxes_by_caption: dict[str, list[Sequence[float]]] = {}
    for result in results:
        earlier_boxes = boxes_by_caption.setdefault(result["caption"], [])
        if "bbox" in result:
            if any(share_half(result["bbox"], box) for box in earlier_boxes):
                continue
            earlier_boxes.append(result["bbox"])
        yield result


def _free_corner(
    box: NDArray[np.float64], taken: list[tuple[float, float]], size: tuple[int, int]
) -> tuple[float, float]:
    """Return the first corner of the box where a tag lies in the image and covers no other."""
    left, top = np.minimum(box[:2], np.subtract(size, _TAG)).clip(min=0)
    right, bottom = (box[2:] - _TAG).clip(min=0)
    for x, y in ((left, top), (right, top), (left, bottom), (right, bottom)):
        if all(max(abs(x - u), abs(y - v)) >= _TAG for u, v in taken):
            return x, y
    return (left + right) / 2, top


def _draw_tag(picture: Image.Image, corner: tuple[float, float], index: int) -> None:
    (x, y), number = corner, str(index + 1)
    ImageDraw.Draw(picture).rectangle((x, y, x + _TAG, y + _TAG), PALETTE[index % len(PALETTE)])
    draw_text(picture, (x + (_TAG - text_width(number, 15)) / 2, y + 4), number, 15)

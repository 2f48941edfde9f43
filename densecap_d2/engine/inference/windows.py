"""Cuts a large photograph into windows for the trunk, and joins the regions found in them."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...data.media.images import Photo
from ...metrics.boxes import iou
from ...structures.boxes import to_corners, to_xywh

_LARGEST_WINDOW = 0.6  # A window over this share of the long side would enlarge a box too little.
_SHARED_WINDOW = 1.3  # A box may use another's window if that is at most so many times its own.
_TILE_SIZE = 1.25  # Each tile is so much larger than its share, so that neighbours overlap.
_EDGE = 0.02  # A box that ends within this share of a tile's side was cut by the tile.
_CUT_FACTOR = 0.5
_SAME_IOU, _SAME_WHATEVER_NAME_IOU = 0.5, 0.7

Region = dict[str, Any]


class Window(NamedTuple):
    """Holds the corners of a part of a photograph, in whole pixels."""

    left: int
    top: int
    right: int
    bottom: int

    def crop(self, photo: Photo) -> Photo:
        """Return the part of a photo, reduced as the photo is."""
        (rows, columns, _), (height, width) = photo.pixels.shape, photo.size
        top, bottom = self.top * rows // height, -(-self.bottom * rows // height)
        left, right = self.left * columns // width, -(-self.right * columns // width)
        size = self.bottom - self.top, self.right - self.left
        return Photo(photo.pixels[top:bottom, left:right], size)

    @property
    def offset(self) -> NDArray[np.float64]:
        """Return what moves a box's x, y, width and height from the window to the photograph."""
        return np.array([self.left, self.top, 0.0, 0.0])


def windows_for_boxes(
    boxes: NDArray[np.float64], whole: Window, *, margin: float, min_side: int
) -> dict[Window, list[int]]:
    """Return the windows from which to caption boxes (R, 4), each with its boxes' indices.

    A box with no area in the photograph is in no window.

    Args:
        margin: the share of a box's long side that its window has all round. 0: use `whole`.
        min_side: the trunk's input size. A smaller window would hold no more detail.
    """
    windows: dict[Window, list[int]] = {}
    limits = np.array(whole[2:])
    inside = to_corners(boxes).clip(0, np.tile(limits, 2))
    order = np.argsort(-boxes[:, 2:].max(1, initial=0), kind="stable")
    for index in order[(inside[order, 2:] > inside[order, :2]).all(1)].tolist():
        box, window = boxes[index], whole
        centre, size = box[:2] + box[2:] / 2, box[2:]
        side = max(size.max() * (1 + 2 * margin), min_side)
        if margin and side <= _LARGEST_WINDOW * limits.max():
            window = _around(centre, np.maximum(size + 2 * margin * size.max(), min_side), limits)
            needed = np.array(_around(centre, size + margin * size.max(), limits))
            for other in windows:
                holds = (needed[:2] >= other[:2]).all() and (needed[2:] <= other[2:]).all()
                if holds and np.subtract(other[2:], other[:2]).max() <= _SHARED_WINDOW * side:
                    window = other
        windows.setdefault(window, []).append(index)
    return {window: sorted(indices) for window, indices in windows.items()}


def tile_windows(whole: Window, tiles: int) -> list[Window]:
    """Return the whole photograph, and then `tiles` by `tiles` windows that overlap."""
    limits = np.array(whole[2:])
    size = _TILE_SIZE * limits / tiles
    places = product(np.linspace(0, 1, tiles), repeat=2) if tiles > 1 else ()
    windows = (_around(size / 2 + (limits - size) * place, size, limits) for place in places)
    return list(dict.fromkeys([whole, *windows]))


def merge_tiles(found: dict[Window, Sequence[Region]], whole: Window) -> list[Region]:
    """Return the regions that each window found, in the photograph's pixels and by falling score.

    Two windows show the same thing if its boxes agree in the part that both see. The better
    region stays, and if its window cut it, it grows by the other's box.
    """
    regions = [region for each in found.values() for region in each]
    windows = np.array([window for window, each in found.items() for _ in each]).reshape(-1, 4)
    boxes = to_corners([region["bbox"] for region in regions]) + np.tile(windows[:, :2], 2)
    sides = np.tile(windows[:, 2:] - windows[:, :2], 2)
    is_cut = ((abs(boxes - windows) < _EDGE * sides) & (windows != whole)).any(1)
    scores = np.array([x["score"] for x in regions]) * np.where(is_cut, _CUT_FACTOR, 1)
    names = np.array([region.get("name", "") for region in regions])
    is_open, grown, merged = np.ones(len(regions), bool), boxes.copy(), []
    for best in np.argsort(-scores, kind="stable"):
        if not is_open[best]:
            continue
        is_open[best], pieces = False, [best]
        for piece in pieces:  # A thing may reach over several tiles.
            others = np.flatnonzero(is_open & (windows != windows[piece]).any(1))
            low = np.tile(np.maximum(windows[others, :2], windows[piece, :2]), 2)
            high = np.tile(np.minimum(windows[others, 2:], windows[piece, 2:]), 2)
            shared = _paired_iou(boxes[piece].clip(low, high), boxes[others].clip(low, high))
            plain = iou(to_xywh(boxes[[piece]]), to_xywh(boxes[others]))[0]
            is_part = (shared > _SAME_IOU) & (names[others] == names[best])
            is_open[others[is_part | (plain > _SAME_WHATEVER_NAME_IOU)]] = False
            if is_cut[piece]:
                pieces += others[is_part].tolist()
        grown[best] = [*boxes[pieces, :2].min(0), *boxes[pieces, 2:].max(0)]
        bbox = to_xywh(grown[[best]])[0].tolist()
        merged.append(regions[best] | {"bbox": bbox, "score": float(scores[best])})
    return merged


def _around(centre: NDArray[Any], size: NDArray[Any], limits: NDArray[Any]) -> Window:
    """Return the window of about this size and centre that lies inside the photograph."""
    size = np.ceil(size).clip(1, limits)
    start = np.round(centre - size / 2).clip(0, limits - size)
    return Window(*map(int, [*start, *(start + size)]))


def _paired_iou(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    common = np.minimum(first[:, 2:], second[:, 2:]) - np.maximum(first[:, :2], second[:, :2])
    areas = sum((x[:, 2:] - x[:, :2]).prod(1) for x in (first, second))
    overlap: NDArray[Any] = common.clip(min=0).prod(1)
    return overlap / np.maximum(areas - overlap, 1e-9)

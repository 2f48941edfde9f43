"""Converts boxes between the files' x, y, width, height and the models' corners."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def to_corners(boxes: ArrayLike) -> NDArray[np.float64]:
    """Return boxes given as x, y, width, height as x1, y1, x2, y2, in the shape (R, 4)."""
    corners = np.array(boxes, np.float64).reshape(-1, 4)
    corners[:, 2:] += corners[:, :2]
    return corners


def to_xywh(corners: ArrayLike) -> NDArray[np.float64]:
    """Return boxes given as x1, y1, x2, y2 as x, y, width, height, in the shape (R, 4)."""
    boxes = np.array(corners, np.float64).reshape(-1, 4)
    boxes[:, 2:] -= boxes[:, :2]
    return boxes


# Each turns (R, 4) boxes in a convention that people mistake for ours into x, y, width, height.
OTHER_CONVENTIONS: dict[str, Callable[[NDArray[np.float64]], NDArray[np.float64]]] = {
    "x1, y1, x2, y2": to_xywh,
    "centre x, centre y, width, height": lambda b: np.hstack([b[:, :2] - b[:, 2:] / 2, b[:, 2:]]),
    "y, x, height, width": lambda b: b[:, [1, 0, 3, 2]],
    "y1, x1, y2, x2": lambda b: to_xywh(b)[:, [1, 0, 3, 2]],
}


def annotation_boxes(annotations: Sequence[Mapping[str, Any]], mode: int) -> NDArray[np.float64]:
    """Return the boxes of a data set dict's annotations in the `BoxMode` `mode`, as (R, 4)."""
    from detectron2.structures import BoxMode  # It imports PyTorch, which takes seconds.

    boxes = np.array([region["bbox"] for region in annotations], np.float64).reshape(-1, 4)
    modes = np.array([region["bbox_mode"] for region in annotations])
    for given in set(modes.tolist()) - {mode}:
        boxes[modes == given] = BoxMode.convert(boxes[modes == given], BoxMode(given), mode)
    return boxes

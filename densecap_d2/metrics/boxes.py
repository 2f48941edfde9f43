"""Does the box arithmetic of the scoring protocol, in float64."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask

Floats = NDArray[np.float64]

MERGE_IOU = 0.7


def iou(a: Floats, b: Floats) -> Floats:
    """Return the IoU (n, m) of boxes (n, 4) and (m, 4) as x, y, width, height.

    An empty box overlaps nothing.
    """
    # pycocotools takes an array's memory for rows, and gives a list where there is no box.
    a, b = (np.ascontiguousarray(boxes, np.float64) for boxes in (a, b))
    return np.reshape(mask.iou(a, b, [False] * len(b)), (len(a), len(b)))


def share_half(one: Sequence[float], other: Sequence[float]) -> bool:
    """Return whether more than half of the smaller box lies in the larger."""
    pair = np.array([one, other], np.float64)
    # Against a "crowd", the overlap is a share of the first box alone.
    shares = mask.iou(pair, pair, [True, True])
    return bool(max(shares[0, 1], shares[1, 0]) > 0.5)


def merge_regions(boxes: Floats) -> list[NDArray[np.intp]]:
    """Group true boxes: the one with most neighbours takes them, and the rest are counted anew."""
    near = (iou(boxes, boxes) >= MERGE_IOU) | np.eye(len(boxes), dtype=bool)
    counts = near.sum(1)
    left = np.ones(len(boxes), dtype=bool)
    groups = []
    while counts.max(initial=0) > 1:
        groups.append(np.flatnonzero(near[counts.argmax()] & left))
        left[groups[-1]] = False
        counts = (counts - near[:, groups[-1]].sum(1)) * left
    return groups + list(np.flatnonzero(left)[:, None])

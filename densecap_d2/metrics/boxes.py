"""Does the box arithmetic of the scoring protocol, in float64."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..structures.boxes import to_corners

Floats = NDArray[np.float64]

MERGE_IOU = 0.7


def iou(a: Floats, b: Floats) -> Floats:
    """Return the IoU (n, m) of boxes (n, 4) and (m, 4) as x, y, width, height.

    An empty box overlaps nothing.
    """
    shared = _intersections(a, b)
    union = (a[:, 2] * a[:, 3])[:, None] + b[:, 2] * b[:, 3] - shared
    return np.asarray(np.divide(shared, union, out=np.zeros_like(shared), where=shared > 0))


def share_half(one: Sequence[float], other: Sequence[float]) -> bool:
    """Return whether more than half of the smaller box lies in the larger."""
    a, b = np.array([[one], [other]])
    return bool(_intersections(a, b)[0, 0] > min(a[0, 2:].prod(), b[0, 2:].prod()) / 2)


def _intersections(a: Floats, b: Floats) -> Floats:
    a, b = to_corners(a), to_corners(b)
    low = np.maximum(a[:, None, :2], b[:, :2])
    high = np.minimum(a[:, None, 2:], b[:, 2:])
    sides = (high - low).clip(min=0)
    return sides[..., 0] * sides[..., 1]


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

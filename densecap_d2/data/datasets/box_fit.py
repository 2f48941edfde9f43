"""Notices boxes that do not fit their images, and finds a reading of the numbers that would."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...structures.boxes import OTHER_CONVENTIONS, to_corners
from ..formats.table import AnnotationTable

_MANY = 0.2  # Sound labels overrun too, but well under this share of them.
_SLACK = 0.03  # A box may reach this share of a side beyond the image, and still fit.
_CURES = {"x1, y1, x2, y2": " `densecap convert --box-format xyxy` reads them so."}

Floats = NDArray[np.float64]


class Misfit(NamedTuple):
    """Says how the boxes fail to fit. If `is_corners`, they all fit when read as corners."""

    message: str
    is_corners: bool = False


def find_misfit(table: AnnotationTable, sizes: NDArray[np.int64]) -> Misfit | None:
    """Compare the boxes with their images' heights and widths, where those are not 0."""
    rows = np.flatnonzero(sizes.all(1))
    if not (table.has_boxes and np.diff(table.spans[rows]).any()):
        return None
    boxes = np.concatenate([table.boxes[start:stop] for start, stop in table.spans[rows]])
    sides = sizes[rows, ::-1].repeat(np.diff(table.spans[rows])[:, 0], axis=0).astype(np.float64)
    overruns = int(_overrun(boxes, sides).sum())
    if overruns < _MANY * len(boxes):
        return _huddle(boxes, sides)
    problem = f"{overruns} of {len(boxes)} boxes overrun their images."
    for name, convert in OTHER_CONVENTIONS.items():
        other = convert(boxes)
        if (_overrun(other, sides) | (other[:, 2:] <= 0).any(1)).sum() <= overruns / 10:
            message = f"{problem} They would fit as {name}.{_CURES.get(name, '')}"
            return Misfit(message, name in _CURES)
    reach = to_corners(boxes)[:, 2:]
    scale = float((reach / sides).max())
    thousandths = ", or if they count 0 to 1,000 along each side" * bool(900 < reach.max() <= 1000)
    return Misfit(
        f"{problem} They would fit if they come from resized frames, at least {scale:.2g} times as "
        f"large (they reach {_extent(reach)}){thousandths}. Scale them to the images' pixels."
    )


def _overrun(boxes: Floats, sides: Floats) -> NDArray[np.bool_]:
    corners, slack = to_corners(boxes), 1 + _SLACK * sides
    return np.asarray(((corners[:, :2] < -slack) | (corners[:, 2:] > sides + slack)).any(1))


def _huddle(boxes: Floats, sides: Floats) -> Misfit | None:
    """Notice boxes in too small a unit, which all lie in the top left of their images."""
    reach = to_corners(boxes)[:, 2:]
    share = float((reach / sides).max())
    problem = (
        f"All {len(boxes)} boxes lie in the top left of their images, within {_extent(reach)}."
    )
    in_percent = reach.max() <= 101 or (boxes.max() <= 101 and (boxes[:, 2:] > boxes[:, :2]).all())
    if in_percent and boxes.max() >= 50 and len(boxes) >= 3 and np.median(sides.max(1)) >= 200:
        return Misfit(f"{problem} They would fit as percentages. Give them in pixels.")
    if share <= 0.6 and reach.max() > 101 and len(boxes) >= 8:
        return Misfit(f"{problem} They may come from resized frames. Give them in pixels.")
    return None


def _extent(reach: Floats) -> str:
    return "{:.0f} x {:.0f}".format(*reach.max(0))

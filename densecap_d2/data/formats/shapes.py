"""Finds the upright box, as x, y, width, height, around each shape that labelling tools draw."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from ...structures.boxes import to_corners, to_xywh
from . import fields
from .fields import Box, FieldError, shown

CORNER_NAMES = ("x1", "y1", "x2", "y2")


def from_corners(values: Any, names: Sequence[str] = CORNER_NAMES) -> Box:
    """Return the box of x1, y1, x2, y2. Corners in the wrong order give a negative size."""
    x, y, width, height = to_xywh(fields.box(values, names))[0].tolist()
    return x, y, width, height


def bounds(points: Any) -> Box:
    """Return the box around a list of (x, y) points."""
    pairs = fields.listed(points, "the list of points")
    if not pairs or not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise FieldError(f"the points are {shown(points)}, not pairs of x and y.")
    xs, ys = ([fields.number(pair[axis], "a point") for pair in pairs] for axis in (0, 1))
    return from_corners([min(xs), min(ys), max(xs), max(ys)])


def outline(numbers: Any) -> Box:
    """Return the box around a polygon given as x1, y1, x2, y2, ..., or around a list of such."""
    parts = fields.listed(numbers, "the polygon")
    if parts and isinstance(parts[0], list):
        return union(map(outline, filter(None, parts)))
    return bounds([parts[start : start + 2] for start in range(0, len(parts), 2)])


def from_centre(values: Any) -> Box:
    """Return the box of a centre's x and y, a width and a height."""
    x, y, width, height = fields.box(values)
    return x - width / 2, y - height / 2, width, height


def union(boxes: Iterable[Box]) -> Box:
    """Return the box around several boxes."""
    return bounds(to_corners(list(boxes)).reshape(-1, 2).tolist())


def rotated(box: Box, degrees: Any, *, about_corner: bool = False) -> Box:
    """Return the box around a box that is turned clockwise about its centre or its top left."""
    if not (angle := math.radians(fields.number(degrees or 0, "the rotation") % 360)):
        return box
    x1, y1, x2, y2 = to_corners(box)[0].tolist()
    pivot = complex(x1, y1) if about_corner else complex(x1 + x2, y1 + y2) / 2
    turn = complex(math.cos(angle), math.sin(angle))
    points = [pivot + (complex(x, y) - pivot) * turn for x in (x1, x2) for y in (y1, y2)]
    return bounds([(point.real, point.imag) for point in points])


def ellipse(centre_and_radii: Any, degrees: Any = 0) -> Box:
    """Return the box around an ellipse that is turned about its centre."""
    x, y, a, b = fields.box(centre_and_radii, ("the centre", "the centre", "a radius", "a radius"))
    angle = math.radians(fields.number(degrees or 0, "the rotation"))
    across = math.hypot(a * math.cos(angle), b * math.sin(angle))
    down = math.hypot(a * math.sin(angle), b * math.cos(angle))
    return from_corners([x - across, y - down, x + across, y + down])

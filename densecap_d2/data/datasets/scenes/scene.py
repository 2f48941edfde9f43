"""Generates one scene: its objects, its picture and its phrases."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ...formats.fields import Box
from .shapes import COLOURS, SHAPES

SIDE = 128
_SIZES = {"small": (17, 23), "large": (30, 40)}
_COUNTS = {2: "two", 4: "four", 6: "six"}
_KIND_SHARES = np.arange(1.0, len(SHAPES) + 1) ** -1.3
_KIND_SHARES /= _KIND_SHARES.sum()
_SUBPIXEL_BITS = 4


@dataclass(frozen=True)
class Thing:
    """Describes one square-boxed object of a scene."""

    kind: str
    colour: str
    size: str
    x: int
    y: int
    side: int

    @property
    def box(self) -> Box:
        """Return x, y, width, height."""
        return self.x, self.y, self.side, self.side

    @property
    def centre(self) -> NDArray[np.float64]:
        """Return x and y of the box's centre."""
        return np.array([self.x, self.y]) + self.side / 2

    def __str__(self) -> str:
        return f"{self.size} {self.colour} {self.kind}"


@dataclass(frozen=True)
class Scene:
    """Holds RGB pixels (SIDE, SIDE, 3), the objects, the regions, and captions of the whole."""

    pixels: NDArray[np.uint8]
    things: list[Thing]
    regions: list[tuple[Box, str]]
    captions: list[str]


def generate_scene(seed: int, index: int) -> Scene:
    """Return the scene that a seed and an index always give."""
    # RandomState is the one generator whose stream NumPy promises never to change.
    random = np.random.RandomState([seed, index])
    things = _place_things(random)
    regions = [(thing.box, str(thing)) for thing in things]
    relations = [_relation(*pair) for pair in _closest_pairs(things)]
    captions = [f"{_COUNTS[len(things)]} shapes with a {phrase}" for _, phrase in relations]
    return Scene(_draw(things, random), things, regions + relations, captions)


def _place_things(random: np.random.RandomState) -> list[Thing]:
    things: list[Thing] = []
    wanted = random.choice(list(_COUNTS), p=[0.1, 0.5, 0.4])
    while len(things) < wanted:
        size = "small" if random.rand() < 0.6 else "large"
        side = random.randint(*_SIZES[size])
        x, y = random.randint(0, SIDE - side + 1, size=2).tolist()
        kind = list(SHAPES)[random.choice(len(SHAPES), p=_KIND_SHARES)]
        new = Thing(kind, list(COLOURS)[random.randint(len(COLOURS))], size, x, y, side)
        # Boxes may overlap a little, but no object hides another.
        if all(abs(new.centre - old.centre).max() >= 0.45 * (side + old.side) for old in things):
            things.append(new)
    return things


def _closest_pairs(things: list[Thing]) -> list[tuple[Thing, Thing]]:
    """Put every object in one pair, so that one phrase in three has a relation."""
    left, pairs = list(things), []
    while left:
        candidates = [(a, b) for index, a in enumerate(left) for b in left[index + 1 :]]
        pairs.append(min(candidates, key=lambda p: np.hypot(*(p[0].centre - p[1].centre))))
        left = [thing for thing in left if thing not in pairs[-1]]
    return pairs


def _relation(a: Thing, b: Thing) -> tuple[Box, str]:
    """Return the box around both objects, and a phrase about the smaller one."""
    if b.side < a.side:
        a, b = b, a
    across, down = a.centre - b.centre
    if abs(down) >= abs(across):
        relation = "below" if down > 0 else "above"
    else:
        relation = "right of" if across > 0 else "left of"
    x, y = min(a.x, b.x), min(a.y, b.y)
    width, height = max(a.x + a.side, b.x + b.side) - x, max(a.y + a.side, b.y + b.side) - y
    return (x, y, width, height), f"{a} {relation} the {b.colour} {b.kind}"


def _draw(things: list[Thing], random: np.random.RandomState) -> NDArray[np.uint8]:
    corners = random.randint(15, 85, size=(3, 3, 3)).astype(np.uint8)
    pixels = np.asarray(cv2.resize(corners, (SIDE, SIDE)), dtype=np.uint8)
    for thing in things:
        every_point = np.concatenate(SHAPES[thing.kind])
        low, span = every_point.min(0), np.ptp(every_point, axis=0)
        outlines = [
            ((outline - low) / span * (thing.side - 1) + [thing.x, thing.y]) * 2**_SUBPIXEL_BITS
            for outline in SHAPES[thing.kind]
        ]
        colour = (COLOURS[thing.colour] + random.randint(-15, 16, size=3)).tolist()
        points = [outline.round().astype(np.int32) for outline in outlines]
        cv2.fillPoly(pixels, points, colour, cv2.LINE_AA, _SUBPIXEL_BITS)
    return pixels

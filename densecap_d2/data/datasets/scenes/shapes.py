"""Defines the kinds of object in a scene, as outlines within the square from -1 to 1."""

import numpy as np
from numpy.typing import NDArray

Outline = NDArray[np.float64]


def _round(corners: int, *radii: float, turn: float = 0.0) -> Outline:
    """Return corners around the centre, the first at the top, that take `radii` in rotation."""
    angles = 2 * np.pi * (np.arange(corners) + turn) / corners
    return np.resize(radii, corners)[:, None] * np.column_stack([np.sin(angles), -np.cos(angles)])


def _path(*xy: float) -> Outline:
    return np.reshape(xy, (-1, 2)).astype(np.float64)


def _mirrored(*xy: float) -> Outline:
    """Return the right half of an outline, from top to bottom, joined to its mirror image."""
    half = _path(*xy)
    return np.concatenate([half, half[::-1] * [-1, 1]])


_DISC = _round(32, 1)
_SQUARE = _mirrored(1, -1, 1, 1)

# The most frequent comes first. A second outline cuts a hole into the first.
SHAPES: dict[str, list[Outline]] = {
    "circle": [_DISC],
    "square": [_SQUARE],
    "triangle": [_mirrored(0, -1, 1, 1)],
    "star": [_round(10, 1, 0.42)],
    "ring": [_DISC, 0.55 * _DISC],
    "cross": [_mirrored(0.3, -1, 0.3, -0.3, 1, -0.3, 1, 0.3, 0.3, 0.3, 0.3, 1)],
    "diamond": [_round(4, 1)],
    "heart": [_mirrored(0, -0.5, 0.25, -0.95, 0.7, -1, 1, -0.6, 0.9, -0.05, 0, 1)],
    "arrow": [_path(-1, -0.3, 0, -0.3, 0, -1, 1, 0, 0, 1, 0, 0.3, -1, 0.3)],
    "frame": [_SQUARE, 0.55 * _SQUARE],
    "moon": [np.concatenate([_DISC[:13:-1], _DISC[14:] * [0.35, 0.9]])],
    "hourglass": [_mirrored(1, -1, 0.12, 0, 1, 1)],
    "flag": [_path(-1, -1, 1, -0.45, -0.65, 0.15, -0.65, 1, -1, 1)],
    "arch": [_mirrored(0, -1, 0.7, -0.75, 1, -0.1, 1, 1, 0.45, 1, 0.45, -0.1, 0, -0.45)],
    "sun": [_round(24, 1, 0.6)],
    "stairs": [
        _path(-1, 1, -1, 0.35, -0.35, 0.35, -0.35, -0.35, 0.35, -0.35, 0.35, -1, 1, -1, 1, 1)
    ],
    "bolt": [_path(0.7, -1, 0.2, -0.2, 1, -0.2, -0.7, 1, -0.2, 0.2, -1, 0.2)],
    "crown": [_mirrored(0, -1, 0.45, 0, 1, -1, 0.85, 1)],
    "mushroom": [_mirrored(0, -1, 0.7, -0.75, 1, 0, 0.3, 0, 0.3, 1)],
    "bowtie": [_mirrored(0, -0.12, 1, -1, 1, 1, 0, 0.12)],
}

COLOURS = {
    "red": (225, 45, 45),
    "green": (45, 175, 65),
    "blue": (55, 95, 235),
    "yellow": (240, 220, 50),
    "purple": (160, 70, 205),
    "orange": (245, 140, 30),
    "white": (240, 240, 240),
    "cyan": (60, 215, 220),
}

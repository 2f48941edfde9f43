"""Measures how strongly each part of a photograph shows each word."""

from collections import Counter
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from .colours import COLOURS, name_pixels

_MIN_PHRASES = 4
_RIDGE = 3.0
_CELLS = 18  # along a photograph's long side
_MASK_TEMPERATURE = 0.04


class WordDirections:
    """Holds what each word adds to a phrase's vector, found by ridge regression.

    A phrase's own vector would not do, since a region is near "a building with a clock" whether it
    has a clock or not.
    """

    def __init__(self, phrases: Sequence[str], vectors: Tensor) -> None:
        bags = [set(phrase.split()) for phrase in phrases]
        counts = Counter(word for bag in bags for word in bag)
        words = sorted(word for word, count in counts.items() if count >= _MIN_PHRASES)
        self.rows = {word: row for row, word in enumerate(words)}
        uses = torch.zeros(len(words), len(phrases))
        for column, bag in enumerate(bags):
            uses[[self.rows[word] for word in bag & self.rows.keys()], column] = 1
        sparse = uses.to_sparse()
        gram = sparse @ uses.T + _RIDGE * torch.eye(len(words))
        solved = torch.linalg.solve(gram, sparse @ (vectors - vectors.mean(0)))
        self.vectors = F.pad(F.normalize(solved, dim=1), (0, 0, 0, 1))  # The last is for the rest.


def grid_cells(height: int, width: int) -> NDArray[np.float64]:
    """Return the corners (rows, columns, 4) of the nearly square cells that cover a photograph."""
    scale = _CELLS / max(height, width)
    xs, ys = (np.linspace(0, side, max(round(side * scale), 1) + 1) for side in (width, height))
    return np.stack([*np.meshgrid(xs[:-1], ys[:-1]), *np.meshgrid(xs[1:], ys[1:])], axis=2)


class Evidence:
    """Says where one photograph shows a word. Evidence is a cosine, and 0.2 is strong."""

    def __init__(self, words: WordDirections, pixels: NDArray[np.uint8], cells: Tensor) -> None:
        """Take the vectors (rows, columns, F) of the photograph's `grid_cells`."""
        self._words = words
        self._colours = name_pixels(pixels)
        self._maps = (cells @ words.vectors.T).permute(2, 0, 1).contiguous().numpy()
        self.size = pixels.shape[:2]
        self.cells = grid_cells(*self.size)

    def in_vector(self, word: str, vector: Tensor) -> float:
        """Return the evidence for `word` in a box's vector."""
        return float(self._words.vectors[self._words.rows.get(word, -1)] @ vector)

    def in_cells(self, word: str) -> NDArray[np.float32]:
        """Return the evidence for `word` in each cell, as (rows, columns)."""
        return np.asarray(self._maps[self._words.rows.get(word, -1)])

    def cells_in(self, corners: Sequence[float]) -> NDArray[np.bool_]:
        """Return (rows, columns), true on the cells whose middle half reaches into the box."""
        starts, stops = self.cells[..., :2], self.cells[..., 2:]
        margin = (stops - starts) / 4
        return np.all((stops - margin > corners[:2]) & (starts + margin < corners[2:]), axis=2)

    def colour_shares(self, noun: str, corners: Sequence[float]) -> dict[str, float]:
        """Return each colour's share of the box, weighting the pixels that look like `noun`."""
        x1, y1, x2, y2 = (max(round(value), 0) for value in corners)
        likeness = cv2.resize(self.in_cells(noun), self.size[::-1])[y1:y2, x1:x2]
        weights = np.exp(likeness / _MASK_TEMPERATURE).ravel()
        totals = np.bincount(self._colours[y1:y2, x1:x2].ravel(), weights, len(COLOURS))
        return dict(zip(COLOURS, totals / max(weights.sum(), 1e-9), strict=True))

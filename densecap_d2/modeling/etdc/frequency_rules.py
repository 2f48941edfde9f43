"""Tells which captions and objects are infrequent (Eq. 8 and 9; on fixed counts, 11 and 12).

The equations divide both sides by log F_max, which changes nothing. Counts start at 0, so log f is
log(1 + f) here. A rule is given the counts of the words alone, without the special tokens.
"""

import numpy as np
from numpy.typing import NDArray

from ...text import rare_count

Counts = NDArray[np.int64]

_ROUNDING = 1e-12  # the mean of equal logarithms must not come out above them


class LiteralRule:
    """Follows the paper. On real text it seldom fires, because the median word is so rare."""

    def __init__(self, all_counts: Counts) -> None:
        self._limit = np.log1p(np.median(all_counts)) + _ROUNDING

    def caption_is_infrequent(self, counts: Counts) -> bool:
        return bool(np.log1p(counts).mean() <= self._limit)

    def object_is_infrequent(self, counts: Counts, confidence: float) -> bool:
        return bool(np.log1p(counts).mean() <= confidence * self._limit)


class QuantileRule:
    """Counts as rare the words that together make `quantile` of all occurrences."""

    def __init__(self, all_counts: Counts, *, quantile: float, min_confidence: float) -> None:
        self._limit = np.log1p(rare_count(all_counts, quantile)) + _ROUNDING
        self._min_confidence = min_confidence

    def caption_is_infrequent(self, counts: Counts) -> bool:
        """Judge a caption by its rarest word, which "a" and "the" would hide in a mean."""
        return bool(np.log1p(counts.min()) <= self._limit)

    def object_is_infrequent(self, counts: Counts, confidence: float) -> bool:
        return confidence >= self._min_confidence and bool(np.log1p(counts).mean() <= self._limit)

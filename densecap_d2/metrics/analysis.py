"""Looks beyond one mAP: how sure a difference is, and how well rare words are used."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..text import rare_count, reference_tokens
from .boxes import merge_regions
from .dense import Matches, TrueImage

_RARE_SHARE = 0.2
_MIN_IOU = 0.5


class Estimate(NamedTuple):
    """Holds a figure with the ends of its 95% interval."""

    value: float
    low: float
    high: float


def paired_bootstrap(
    first: Matches, second: Matches, *, draws: int = 1000, seed: int = 0
) -> tuple[Estimate, Estimate, Estimate]:
    """Return the mAP of each, and the first less the second, both scored on the same draws."""
    count = len(first.regions)
    random = np.random.RandomState(seed)
    repeats = [np.ones(count, dtype=np.intp)]
    repeats += [
        np.bincount(random.randint(count, size=count), minlength=count) for _ in range(draws)
    ]
    a, b = (np.array([side.scores(each).mAP for each in repeats]) for side in (first, second))
    return _estimate(a), _estimate(b), _estimate(a - b)


def _estimate(values: np.ndarray) -> Estimate:
    low, high = np.percentile(values[1:], [2.5, 97.5])
    return Estimate(float(values[0]), float(low), float(high))


def rare_word_recall(truth: Sequence[TrueImage], matches: Matches) -> float:
    """Return the percentage of each merged region's rare words that its prediction uses.

    Rare words together make a fifth of the true phrases' words, so they are the same for every
    model. The prediction is the one that took the region, at an IoU of 0.5 or more.
    """
    counts = Counter(
        word for image in truth for text in image.phrases for word in reference_tokens(text)
    )
    limit = rare_count(list(counts.values()), _RARE_SHARE)

    def rare_words(phrases: Sequence[str]) -> set[str]:
        return {
            word for text in phrases for word in reference_tokens(text) if counts[word] <= limit
        }

    wanted = sum(
        len(rare_words([image.phrases[index] for index in group]))
        for image in truth
        for group in merge_regions(image.boxes)
    )
    used = sum(
        len(rare_words(references) & set(caption.split()))
        for overlap, (caption, references) in matches.compared
        if overlap >= _MIN_IOU
    )
    return 100 * used / max(wanted, 1)

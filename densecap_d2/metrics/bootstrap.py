"""How far a difference in mAP could be the luck of the choice of images."""

from typing import NamedTuple

import numpy as np

from .dense import Matches


class Estimate(NamedTuple):
    value: float
    low: float  # the 95% interval
    high: float


def paired_bootstrap(
    first: Matches, second: Matches, *, draws: int = 1000, seed: int = 0
) -> tuple[Estimate, Estimate, Estimate]:
    """The mAP of each, and the first less the second. Both are scored on every draw of images."""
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

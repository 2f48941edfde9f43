import numpy as np
from numpy.typing import ArrayLike


def rare_count(counts: ArrayLike, share: float) -> int:
    """The highest count up to which words together make at most `share` of all occurrences.

    Half of any vocabulary is words that almost never occur, so the median word says little about
    what a text is made of. This quantile weighs each word by its occurrences.
    """
    values, words = np.unique(counts, return_counts=True)
    occurrences = (values * words).cumsum()
    return int(values[occurrences <= share * occurrences.max(initial=0)].max(initial=0))

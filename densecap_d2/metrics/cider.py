"""CIDEr-D (Vedantam et al. 2015), as COCO's caption evaluation computes it."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_ORDERS = (1, 2, 3, 4)
_SIGMA = 6.0

NGram = tuple[str, ...]


class _Sentence(NamedTuple):
    weights: list[dict[NGram, float]]  # TF-IDF, for each order
    norms: list[float]
    length: int  # in bigrams, as COCO's code has it


class CiderD:
    """Text is split on white space and otherwise taken as it is.

    pycocoevalcap's scorer always takes the document frequencies from the references that it scores
    against. A reward needs the training set's.
    """

    def __init__(self, documents: Iterable[Sequence[str]]) -> None:
        """
        Args:
            documents: each image's references.
        """
        frequencies: Counter[NGram] = Counter()
        images = 0
        for references in documents:
            images += 1
            sentences = [text.split() for text in references]
            frequencies.update(
                {g for words in sentences for n in _ORDERS for g in _ngrams(words, n)}
            )
        self._rarest = math.log(max(images, 1))
        # Most n-grams are in one image, and weigh the same as those that are in none.
        self._rarity = {g: self._rarest - math.log(n) for g, n in frequencies.items() if n > 1}

    def scores(self, captions: Sequence[str], references: Sequence[str]) -> list[float]:
        """Each of one image's captions against its references, from 0 to 10."""
        true = [self._weigh(text) for text in references]
        return [
            10 * sum(_similarity(caption, other) for other in true) / max(len(true), 1)
            for caption in map(self._weigh, captions)
        ]

    def _weigh(self, text: str) -> _Sentence:
        words = text.split()
        weights = [
            {
                g: count * self._rarity.get(g, self._rarest)
                for g, count in Counter(_ngrams(words, n)).items()
            }
            for n in _ORDERS
        ]
        norms = [math.hypot(*some.values()) for some in weights]
        return _Sentence(weights, norms, max(len(words) - 1, 0))


def _ngrams(words: Sequence[str], order: int) -> Iterable[NGram]:
    return zip(*(words[start:] for start in range(order)), strict=False)


def _similarity(caption: _Sentence, reference: _Sentence) -> float:
    """The mean cosine of the orders, with clipped counts and a penalty on unlike lengths."""
    total = 0.0
    for order, (ours, theirs) in enumerate(zip(caption.weights, reference.weights, strict=True)):
        if shared := sum(min(w, theirs[g]) * theirs[g] for g, w in ours.items() if g in theirs):
            total += shared / (caption.norms[order] * reference.norms[order])
    penalty = math.exp(-((caption.length - reference.length) ** 2) / (2 * _SIGMA**2))
    return penalty * total / len(_ORDERS)

"""Computes CIDEr-D (Vedantam et al. 2015), as COCO's caption evaluation does."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_ORDERS = (1, 2, 3, 4)
_SIGMA = 6.0

NGram = tuple[str, ...]


class _Sentence(NamedTuple):
    weights: list[dict[NGram, float]]  # Each order has its TF-IDF weights.
    norms: list[float]
    length: int  # It counts bigrams, as COCO's code does.


class CiderD:
    """Scores captions, whose text is split on white space and otherwise taken as it is.

    pycocoevalcap's scorer always takes the document frequencies from the references that it scores
    against. A reward needs the training set's.
    """

    def __init__(self, documents: Iterable[Sequence[str]]) -> None:
        """Count in how many images each n-gram occurs.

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
        """Return the score, from 0 to 10, of each of one image's captions."""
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
        norms = [math.hypot(*of_order.values()) for of_order in weights]
        return _Sentence(weights, norms, max(len(words) - 1, 0))


def _ngrams(words: Sequence[str], order: int) -> Iterable[NGram]:
    return zip(*(words[start:] for start in range(order)), strict=False)


def _similarity(caption: _Sentence, reference: _Sentence) -> float:
    """Return the mean cosine of the orders, with clipped counts and a penalty on length."""
    total = 0.0
    for order, (ours, theirs) in enumerate(zip(caption.weights, reference.weights, strict=True)):
        if shared := sum(min(w, theirs[g]) * theirs[g] for g, w in ours.items() if g in theirs):
            total += shared / (caption.norms[order] * reference.norms[order])
    penalty = math.exp(-((caption.length - reference.length) ** 2) / (2 * _SIGMA**2))
    return penalty * total / len(_ORDERS)

"""Ranks the real phrases near a box's vector by how well they agree with each other."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from ....modeling.etdc.phrase_memory import CENTRING, PhraseBank
from ....text.english import ARTICLES, SMALL_WORDS, subject_of

_CANDIDATES = 32
_TEMPERATURE = 0.015
_WORD_COST = 0.08  # A word that a smaller share of the neighbours use makes a caption worse.
_SMALL_WORD_WEIGHT, _PAIR_WEIGHT, _ARTICLE_BONUS = 0.3, 0.4, 0.15


class PhraseLookup:
    """Proposes real phrases. It keeps to those about a box's thing where that has a name."""

    def __init__(self, bank: PhraseBank) -> None:
        self._bank = bank
        self._terms = [_terms(phrase) for phrase in bank.phrases]
        self._by_subject: dict[str, list[int]] = defaultdict(list)
        for index, phrase in enumerate(bank.phrases):
            self._by_subject[subject_of(phrase)].append(index)

    def __call__(self, vectors: Tensor, nouns: Sequence[Sequence[str]]) -> list[list[str]]:
        """Return each box's phrases, the best first. Without nouns they may be about anything."""
        similarities = (vectors - CENTRING * self._bank.mean_region) @ self._bank.vectors.T
        return [self._rank(*pair) for pair in zip(similarities, nouns, strict=True)]

    def _rank(self, similarities: Tensor, nouns: Sequence[str]) -> list[str]:
        nearest = similarities.topk(min(_CANDIDATES, len(similarities))).indices.tolist()
        candidates = nearest
        if nouns:
            naming = [index for noun in nouns for index in self._by_subject[noun]]
            order = similarities[naming].argsort(descending=True)[:_CANDIDATES]
            candidates = [naming[index] for index in order.tolist()]
        # A term is likely if the phrases about the thing use it, and also those near the box.
        shares: dict[str, float] = defaultdict(float)
        own_share: dict[int, float] = defaultdict(float)
        for group in (candidates, nearest):
            weights = torch.softmax(similarities[group] / _TEMPERATURE, 0) / 2
            for index, weight in zip(group, weights.tolist(), strict=True):
                own_share[index] += weight
                for term in self._terms[index]:
                    shares[term] += weight

        def gain(index: int) -> float:
            terms, first = self._terms[index], self._bank.phrases[index].split()[0]
            cost = _WORD_COST + own_share[index]  # A phrase is no evidence for its own words.
            agreement = sum(weight * (shares[term] - cost) for term, weight in terms.items())
            return agreement + _ARTICLE_BONUS * (first in ARTICLES)

        return [self._bank.phrases[index] for index in sorted(candidates, key=gain, reverse=True)]


def _terms(phrase: str) -> dict[str, float]:
    """Return the phrase's words and pairs of words, each with its weight."""
    words = phrase.split()
    pairs = {" ".join(pair): _PAIR_WEIGHT for pair in pairwise(words)}
    return pairs | {word: _SMALL_WORD_WEIGHT if word in SMALL_WORDS else 1.0 for word in words}

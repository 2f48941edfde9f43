"""Captions a box with the phrases that best agree with all those near its vector."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from ....modeling.general.phrase_memory import CENTRING, PhraseBank
from ....text import normalize
from ....text.english import ARTICLES, SMALL_WORDS, subject_of
from .boxes import NamedBox

_CANDIDATES = 32
_TEMPERATURE = 0.015
_MIN_NAMING_PHRASES = 3
_GUESS_RANKS = 60  # A guessed name holds if it is the subject of one of so many nearest phrases.
_WORD_COST = 0.12  # A word that a smaller share of the neighbours use makes a caption worse.
_SMALL_WORD_WEIGHT, _PAIR_WEIGHT, _ARTICLE_BONUS = 0.3, 0.4, 0.15
# Data sets name some classes by words that people's phrases seldom use.
_OTHER_NAMES = {
    "person": "man woman boy girl child lady player skier surfer skateboarder guy baby kid",
    "airplane": "plane jet",
    "bicycle": "bike",
    "minibike": "motorcycle",
    "motorbike": "motorcycle",
    "aeroplane": "airplane plane jet",
    "sofa": "couch",
    "couch": "sofa",
    "armchair": "chair",
    "tv": "television monitor",
    "television": "tv",
    "tvmonitor": "tv television monitor",
    "diningtable": "table",
    "pottedplant": "plant",
    "handbag": "purse bag",
    "suitcase": "luggage",
    "refrigerator": "fridge",
    "oven": "stove",
    "ashcan": "trashcan bin",
    "plaything": "toy",
    "sea": "ocean water",
    "river": "water",
    "road": "street",
    "painting": "picture",
    "cushion": "pillow",
    "sconce": "lamp",
    "stairway": "stairs",
}


class LookupTeacher:
    """Chooses among real phrases. It keeps to those about a box's thing where that has a name."""

    def __init__(self, bank: PhraseBank) -> None:
        self._bank = bank
        self._terms = [_terms(phrase) for phrase in bank.phrases]
        self._by_subject: dict[str, list[int]] = defaultdict(list)
        for index, phrase in enumerate(bank.phrases):
            self._by_subject[subject_of(phrase)].append(index)

    def __call__(self, vectors: Tensor, boxes: Sequence[NamedBox], count: int) -> list[list[str]]:
        """Return the `count` best phrases of each box, given the boxes' vectors (R, F)."""
        similarities = (vectors - CENTRING * self._bank.mean_region) @ self._bank.vectors.T
        return [self._choose(*pair)[:count] for pair in zip(similarities, boxes, strict=True)]

    def _choose(self, similarities: Tensor, box: NamedBox) -> list[str]:
        nearest = similarities.topk(min(_GUESS_RANKS, len(similarities))).indices.tolist()
        naming, candidates = self._phrases_about(box.name), nearest[:_CANDIDATES]
        if len(naming) >= _MIN_NAMING_PHRASES and (box.is_certain or set(naming) & set(nearest)):
            order = similarities[naming].argsort(descending=True)[:_CANDIDATES]
            candidates = [naming[index] for index in order.tolist()]
        # A term is likely if the phrases about the thing use it, and also those near the box.
        shares: dict[str, float] = defaultdict(float)
        own_share: dict[int, float] = defaultdict(float)
        for group in (candidates, nearest[:_CANDIDATES]):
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

    def _phrases_about(self, name: str) -> list[int]:
        nouns = {subject_of(part) for part in map(normalize, name.split(",")) if part}
        nouns |= {other for noun in nouns for other in _OTHER_NAMES.get(noun, "").split()}
        # A box holds one thing, so plurals serve only where a name is seldom used in the singular.
        if sum(len(self._by_subject.get(noun, ())) for noun in nouns) < _CANDIDATES // 2:
            nouns |= {noun + ending for noun in nouns for ending in ("s", "es")}
        return sorted(index for noun in nouns for index in self._by_subject.get(noun, ()))


def _terms(phrase: str) -> dict[str, float]:
    """Return the phrase's words and pairs of words, each with its weight."""
    words = phrase.split()
    pairs = {" ".join(pair): _PAIR_WEIGHT for pair in pairwise(words)}
    return pairs | {word: _SMALL_WORD_WEIGHT if word in SMALL_WORDS else 1.0 for word in words}

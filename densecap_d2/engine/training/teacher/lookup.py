"""Captions a box with the phrases that best agree with all those near its vector."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from ....modeling.etdc.phrase_memory import CENTRING, PhraseBank
from ....text import normalize
from .boxes import NamedBox

_CANDIDATES = 32
_TEMPERATURE = 0.015
_MIN_NAMING_PHRASES = 3
_GUESS_RANKS = 60  # A guessed name holds if it is the subject of one of so many nearest phrases.
_WORD_COST = 0.12  # A word that a smaller share of the neighbours use makes a caption worse.
_SMALL_WORD_WEIGHT, _PAIR_WEIGHT, _ARTICLE_BONUS = 0.3, 0.4, 0.15
_ARTICLES = ("a", "an", "the", "two", "three")
_LINKS = {
    *("on", "in", "of", "with", "at", "near", "next", "by", "behind", "under", "over", "above"),
    *("below", "for", "from", "to", "against", "around", "along", "beside", "inside", "outside"),
    *("between", "across", "and", "that", "which", "is", "are", "was", "has", "have", "full"),
}
_SMALL_WORDS = {*_ARTICLES, *_LINKS, "his", "her", "its"}
_NOUNS_IN_ING = "building|ceiling|painting|railing|awning|clothing|ring|wing|king|living|dining"
_VERB = re.compile(rf"(?!({_NOUNS_IN_ING})$)\w+ing|parked|covered|filled|made|mounted|lined|wears")
_PORTIONS = re.compile(
    r"^(\w+ )*?(group|herd|bunch|pair|slice|piece|row|pile|stack|set|patch|couple|body) of "
)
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


def subject_of(phrase: str) -> str:
    """Return the noun that a phrase is about: "cows" for "a herd of brown cows in a field"."""
    words = _PORTIONS.sub("", phrase).split()
    for index, word in enumerate(words[1:], 1):
        ends_subject = word in _LINKS or _VERB.fullmatch(word)
        # In "a red and white bus" and "a parked car", the noun is still to come.
        if ends_subject and word != "and" and words[index - 1] not in _ARTICLES:
            return words[index - 1]
    return words[-1]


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
            return agreement + _ARTICLE_BONUS * (first in _ARTICLES)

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
    return pairs | {word: _SMALL_WORD_WEIGHT if word in _SMALL_WORDS else 1.0 for word in words}

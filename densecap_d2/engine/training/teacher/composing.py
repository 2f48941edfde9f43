"""Captions a box from the parts of people's phrases, keeping those that the photograph shows."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ....structures.boxes import to_corners
from ....text import normalize
from ....text.english import subject_of
from .boxes import NamedBox
from .colours import COLOURS
from .evidence import Evidence
from .usage import PEOPLE, Link, Usage

# A word needs this much evidence to be said.
_MIN_GUESS, _MIN_MODIFIER, _MIN_VERB, _MIN_LONE_VERB, _MIN_OBJECT = 0.11, 0.085, 0.05, 0.1, 0.165
_LABELLED = 0.22  # A named box is worth this much, and nothing is worth more.
# This much evidence weighs as much as being e times as common in the phrases.
_NOUN_SCALE, _OBJECT_SCALE = 0.012, 0.035
_MIN_USES, _MIN_MODIFIER_USE = 2, 0.01
_MIN_COLOUR_SCORE, _MIN_COLOUR_USE, _MIN_COLOURED, _MIN_COLOURED_PART = 0.46, 0.04, 0.06, 0.35
_COLOUR_EVIDENCE, _COLOUR_USE = 3.0, 0.25  # These weigh against the share of the pixels.
_USUAL = 0.45  # A word that this share of the uses have is taken for granted.
_VAGUE_NOUNS, _VAGUE_COST = ("room", "background", "distance"), 4.0
_UNCOUNTED = "people men women children sky snow sand water grass dirt food hair"
_EMPTY_OBJECTS = {"seat", "face", "head", "screen", "sun", "walk", "ski", "side", *COLOURS}
_MAX_DISTANT_AREA = 0.2
# Other words before a noun are mostly nouns, which have evidence wherever that thing is near.
_BEFORE_COLOUR = "tall large long round cloudy clear grassy snowy sandy leafy rocky bare empty"
_AFTER_COLOUR = (
    "wooden brick stone tiled metal glass leather concrete dirt wicker striped potted stuffed "
    "framed palm pine tennis baseball soccer"
)
_TAILS_A_BOX, _TAIL_MARGIN = 2, 1.0
# Each row is some linking words, and the zone where their object must be, in shares of the box.
_ZONES = (
    (("on", "on top of", "over", "above", "riding", "down", "along"), (0.25, 0.6, 0.75, 1.2)),
    (("under",), (0.25, -0.3, 0.75, 0.2)),
    (("next to", "beside", "by", "near", "at", "against"), (-0.2, 0.3, 1.2, 1.0)),
    (("in", "through"), (-0.1, 0.1, 1.1, 1.1)),
)


class _Thing(NamedTuple):
    corners: list[float]
    vector: Tensor
    nouns: list[str]
    noun: str
    name: str


class ComposingTeacher:
    """Writes "a white lamp on the table": a subject with its attributes, then a link to an object.

    The phrases say which attributes and links a noun can have. The photograph says which it has.
    """

    def __init__(self, usage: Usage, evidence: Evidence) -> None:
        self._usage = usage
        self._evidence = evidence

    def __call__(self, boxes: Sequence[NamedBox], vectors: Tensor) -> list[list[str]]:
        """Return each box's captions. A box has none if its name is a guess without evidence."""
        things = [self._identify(*pair) for pair in zip(boxes, vectors, strict=True)]
        named = [thing for thing in things if thing]
        return [self._captions(thing, named) if thing else [] for thing in things]

    def _identify(self, box: NamedBox, vector: Tensor) -> _Thing | None:
        nouns = self._usage.nouns_for(box.name)
        shown = {noun: self._evidence.in_vector(noun, vector) for noun in nouns}
        if not nouns or not (box.is_certain or max(shown.values()) >= _MIN_GUESS):
            return None
        uses = self._usage.subjects
        noun = max(nouns, key=lambda noun: shown[noun] / _NOUN_SCALE + math.log1p(uses[noun]))
        name = normalize(box.name.split(",")[0])
        corners = to_corners([box.bbox])[0].tolist()
        return _Thing(corners, vector, nouns, noun, name if subject_of(name) == noun else noun)

    def _captions(self, thing: _Thing, named: Sequence[_Thing]) -> list[str]:
        modifier = "" if " " in thing.name else self._modifier(thing)
        colour = self._colour(thing.noun, thing.corners, thing.vector)
        words = [modifier, colour] if modifier in _BEFORE_COLOUR.split() else [colour, modifier]
        counts = self._usage.articles[thing.noun]
        is_countable = 2 * counts["a"] >= counts["the"] and not _takes_no_a(thing.noun)
        subject = _noun_phrase("a" if is_countable else "the", [*words, thing.name])
        tails = [tail for tail in self._tails(thing, named) if modifier not in tail.split()]
        return [f"{subject} {tail}" for tail in tails] or [subject]

    def _colour(self, noun: str, corners: Sequence[float], vector: Tensor | None = None) -> str:
        """Return the colour of most of the thing's pixels, if such a thing is said to have it."""
        if noun in PEOPLE or self._usage.share_of(COLOURS, noun) < _MIN_COLOURED:
            return ""
        shares = self._evidence.colour_shares(noun, corners)
        scores = {"": _MIN_COLOUR_SCORE}
        for name, use in self._usage.colours_of(noun).items():
            if use >= _MIN_COLOUR_USE:
                shown = 0.0 if vector is None else self._evidence.in_vector(name, vector)
                scores[name] = shares[name] + _COLOUR_EVIDENCE * shown + _COLOUR_USE * use
        return max(scores, key=scores.__getitem__)

    def _modifier(self, thing: _Thing) -> str:
        scores = {"": _MIN_MODIFIER}
        for word in f"{_BEFORE_COLOUR} {_AFTER_COLOUR}".split():
            if self._usage.share_of([word], thing.noun) >= _MIN_MODIFIER_USE:
                scores[word] = self._evidence.in_vector(word, thing.vector)
        return max(scores, key=scores.__getitem__)

    def _tails(self, thing: _Thing, named: Sequence[_Thing]) -> list[str]:
        """Return the best tails that the photograph supports, no two with one object."""
        links = self._usage.links_of(thing.nouns)
        uses_of_object: Counter[str] = Counter()
        for link, count in links.items():
            uses_of_object[link.noun] += count
        others = [other for other in named if other is not thing]
        own, scores = {noun.removesuffix("s") for noun in thing.nouns}, {}
        for link, count in links.items():
            if (
                count < _MIN_USES
                or link.noun in _EMPTY_OBJECTS
                or link.noun.removesuffix("s") in own
            ):
                continue
            verb = self._evidence.in_vector(link.verb, thing.vector) if link.verb else 0.0
            if not link.noun:
                shown = verb if verb >= _MIN_LONE_VERB else 0.0
            elif link.verb and verb < _MIN_VERB and count < _USUAL * uses_of_object[link.noun]:
                continue
            else:
                shown = self._object_evidence(link, thing, others)
            if shown:
                scores[link] = (shown + max(verb, 0) / 2) / _OBJECT_SCALE + math.log(count)
                scores[link] -= _VAGUE_COST * (link.noun in _VAGUE_NOUNS)
        tails: dict[str, str] = {}
        floor = -math.inf
        for link in sorted(scores, key=scores.__getitem__, reverse=True):
            if len(tails) == _TAILS_A_BOX or scores[link] < floor:
                break
            if link.noun not in tails and (tail := self._spell(link, thing)):
                tails[link.noun], floor = tail, max(floor, scores[link] - _TAIL_MARGIN)
        return list(tails.values())

    def _object_evidence(self, link: Link, thing: _Thing, others: Sequence[_Thing]) -> float:
        """Return the evidence for the link's object where the link puts it, or 0 if it is weak."""
        zone, (x1, y1, x2, y2) = _zone(link, thing.corners), thing.corners
        is_large = (x2 - x1) * (y2 - y1) > _MAX_DISTANT_AREA * math.prod(self._evidence.size)
        if is_large and link.noun in ("background", "distance"):
            return 0.0
        for other in others:
            if other.noun == link.noun and _fills(other.corners, zone):
                return _LABELLED
        shown = self._evidence.in_cells(link.noun)
        if shown.max() < _MIN_OBJECT:
            return 0.0
        strongest = np.sort(shown[self._evidence.cells_in(zone)])[-2:]  # One cell may be noise.
        mean = float(strongest.sum()) / max(len(strongest), 1)
        return min(mean, _LABELLED) if mean >= _MIN_OBJECT else 0.0

    def _spell(self, link: Link, thing: _Thing) -> str:
        """Return the link's words, or "" if its object wants a colour and has no clear one."""
        if not link.noun:
            return link.verb
        usage, noun, words = self._usage, link.noun, []
        is_part = (link.preposition or link.verb) in ("with", "wearing", "in")
        if is_part and usage.share_of(COLOURS, noun) >= _MIN_COLOURED_PART:
            words.append(self._colour(noun, thing.corners))
            if not words[0]:
                return ""
        usual = usage.modifiers[noun].most_common(1)[0][0]
        if usual not in COLOURS and usage.share_of([usual], noun) >= _USUAL:
            words.append(usual)
        counts = usage.articles[link.preposition or link.verb, noun]
        article = max(("a", "the"), key=counts.__getitem__)
        if counts[""] > 0.8 * counts.total() or (article == "a" and _takes_no_a(noun)):
            article = ""
        parts = link.verb, link.preposition, _noun_phrase(article, [*words, noun])
        return " ".join(filter(None, parts))


def _zone(link: Link, corners: Sequence[float]) -> list[float]:
    """Return the corners of the zone where the link's object must be. By default it is the box."""
    word = link.preposition or link.verb
    shares = next((zone for words, zone in _ZONES if word in words), (0, 0, 1, 1))
    x1, y1, x2, y2 = corners
    starts, sides = (x1, y1) * 2, (x2 - x1, y2 - y1) * 2
    return [start + side * share for start, side, share in zip(starts, sides, shares, strict=True)]


def _fills(corners: Sequence[float], zone: Sequence[float]) -> bool:
    """Return whether a third of the box lies in the zone, or a third of the zone in the box."""
    both: NDArray[np.float64] = np.array([corners, zone])
    shared = (both[:, 2:].min(0) - both[:, :2].max(0)).clip(min=0).prod()
    return bool(3 * shared >= (both[:, 2:] - both[:, :2]).prod(1).min())


def _takes_no_a(noun: str) -> bool:
    return noun in _UNCOUNTED.split() or (noun.endswith("s") and not noun.endswith(("ss", "us")))


def _noun_phrase(article: str, words: Sequence[str]) -> str:
    said = [word for word in words if word]
    if article == "a" and said[0].startswith(("a", "e", "i", "o", "um")):
        article = "an"
    return " ".join(filter(None, [article, *said]))

"""Names the thing in a box, and gives it the attributes that it shows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from ....structures.boxes import to_corners
from ....text import normalize
from ....text.english import noun_phrase, subject_of, takes_no_a
from .boxes import NamedBox
from .colours import COLOURS
from .evidence import Evidence
from .usage import PEOPLE, Usage

MIN_GUESS = 0.11  # A name that nobody is sure of needs this much evidence.
_NOUN_SCALE = 0.012  # This much evidence weighs as much as being e times as common in the phrases.
_MIN_MODIFIER, _MIN_MODIFIER_USE = 0.085, 0.01
_MIN_COLOUR_SCORE, _MIN_COLOUR_USE, _MIN_COLOURED = 0.46, 0.04, 0.06
_COLOUR_EVIDENCE, _COLOUR_USE = 3.0, 0.25  # These weigh against the share of the pixels.
# Other words before a noun are mostly nouns, which have evidence wherever that thing is near.
_BEFORE_COLOUR = "tall large long round cloudy clear grassy snowy sandy leafy rocky bare empty"
_AFTER_COLOUR = (
    "wooden brick stone tiled metal glass leather concrete dirt wicker striped potted stuffed "
    "framed palm pine tennis baseball soccer"
)


class Thing(NamedTuple):
    """Holds a box that has a name.

    Attributes:
        nouns: all that may stand for its class, of which `noun` fits best.
        name: that noun, or the class's whole name, such as "coffee table".
    """

    corners: list[float]
    vector: Tensor
    nouns: list[str]
    noun: str
    name: str


class Subjects:
    """Writes "a white wooden table". The phrases say which attributes a noun can have."""

    def __init__(self, usage: Usage, evidence: Evidence) -> None:
        self._usage = usage
        self._evidence = evidence

    def identify(self, box: NamedBox, vector: Tensor) -> Thing | None:
        """Return the box's thing, or None if its name is a guess without evidence."""
        nouns = self._usage.nouns_for(box.name)
        shown = {noun: self._evidence.in_vector(noun, vector) for noun in nouns}
        if not nouns or not (box.is_certain or max(shown.values()) >= MIN_GUESS):
            return None
        uses = self._usage.subjects
        noun = max(nouns, key=lambda noun: shown[noun] / _NOUN_SCALE + math.log1p(uses[noun]))
        name = normalize(box.name.split(",")[0])
        is_usual = subject_of(name) == noun and self._usage.share_of(name.split()[-2:-1], noun)
        corners = to_corners([box.bbox])[0].tolist()
        return Thing(corners, vector, nouns, noun, name if is_usual else noun)

    def describe(self, thing: Thing) -> str:
        """Return the thing's name with its article and attributes."""
        modifier = "" if " " in thing.name else self._modifier(thing)
        colour = self.colour(thing.noun, thing.corners, thing.vector)
        words = [modifier, colour] if modifier in _BEFORE_COLOUR.split() else [colour, modifier]
        counts = self._usage.articles[thing.noun]
        is_countable = 2 * counts["a"] >= counts["the"] and not takes_no_a(thing.noun)
        return noun_phrase("a" if is_countable else "the", [*words, thing.name])

    def colour(self, noun: str, corners: Sequence[float], vector: Tensor | None = None) -> str:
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

    def _modifier(self, thing: Thing) -> str:
        scores = {"": _MIN_MODIFIER}
        for word in f"{_BEFORE_COLOUR} {_AFTER_COLOUR}".split():
            if self._usage.share_of([word], thing.noun) >= _MIN_MODIFIER_USE:
                scores[word] = self._evidence.in_vector(word, thing.vector)
        return max(scores, key=scores.__getitem__)

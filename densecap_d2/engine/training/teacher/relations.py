"""Finds what a thing does, and to which other thing: the tail of its caption."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ....text.english import noun_phrase, takes_no_a
from .colours import COLOURS
from .evidence import Evidence
from .subjects import Subjects, Thing
from .usage import Link, Usage

MIN_OBJECT, _MIN_VERB, _MIN_LONE_VERB = 0.165, 0.05, 0.1  # Such a word needs this much evidence.
_LABELLED = 0.22  # A named box is worth this much, and nothing is worth more.
_OBJECT_SCALE = 0.035  # This much weighs as much as being e times as common in the phrases.
_MIN_USES, _TAILS_A_BOX, _TAIL_MARGIN = 2, 2, 1.0
_USUAL = 0.45  # A word that this share of the uses have is taken for granted.
_MIN_COLOURED_PART = 0.35  # "With hair" says nothing, and most such parts are given a colour.
_VAGUE_NOUNS, _VAGUE_COST, _MAX_DISTANT_AREA = ("room", "background", "distance"), 4.0, 0.2
_EMPTY_OBJECTS = {"seat", "face", "head", "screen", "sun", "walk", "ski", "side", *COLOURS}
# Each row is some linking words, and the zone where their object must be, in shares of the box.
_ZONES = (
    (("on", "on top of", "over", "above", "riding", "down", "along"), (0.25, 0.6, 0.75, 1.2)),
    (("under",), (0.25, -0.3, 0.75, 0.2)),
    (("next to", "beside", "by", "near", "at", "against"), (-0.2, 0.3, 1.2, 1.0)),
    (("in", "through"), (-0.1, 0.1, 1.1, 1.1)),
)


class Relations:
    """Writes "sitting on a bench". The phrases say which links a noun can have."""

    def __init__(self, usage: Usage, evidence: Evidence) -> None:
        self._usage = usage
        self._evidence = evidence
        self._subjects = Subjects(usage, evidence)

    def __call__(self, thing: Thing, named: Sequence[Thing]) -> list[str]:
        """Return the best relations that the photograph supports, no two with one object."""
        links = self._usage.links_of(thing.nouns)
        uses_of_object: Counter[str] = Counter()
        for link, count in links.items():
            uses_of_object[link.noun] += count
        others = [other for other in named if other is not thing]
        own, scores = {noun.removesuffix("s") for noun in thing.nouns}, {}
        for link, count in links.items():
            says_nothing = link.noun in _EMPTY_OBJECTS or link.noun.removesuffix("s") in own
            if count < _MIN_USES or says_nothing:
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
        return self._best(scores, thing)

    def _best(self, scores: Mapping[Link, float], thing: Thing) -> list[str]:
        tails: dict[str, str] = {}
        floor = -math.inf
        for link in sorted(scores, key=scores.__getitem__, reverse=True):
            if len(tails) == _TAILS_A_BOX or scores[link] < floor:
                break
            if link.noun not in tails and (tail := self._spell(link, thing)):
                tails[link.noun], floor = tail, max(floor, scores[link] - _TAIL_MARGIN)
        return list(tails.values())

    def _object_evidence(self, link: Link, thing: Thing, others: Sequence[Thing]) -> float:
        """Return the evidence for the link's object where the link puts it, or 0 if it is weak."""
        zone, (x1, y1, x2, y2) = (
            zone_of(link.preposition or link.verb, thing.corners),
            thing.corners,
        )
        is_large = (x2 - x1) * (y2 - y1) > _MAX_DISTANT_AREA * math.prod(self._evidence.size)
        if is_large and link.noun in ("background", "distance"):
            return 0.0
        for other in others:
            if other.noun == link.noun and _fills(other.corners, zone):
                return _LABELLED
        shown = self._evidence.in_cells(link.noun)
        if shown.max() < MIN_OBJECT:
            return 0.0
        strongest = np.sort(shown[self._evidence.cells_in(zone)])[-2:]  # One cell may be noise.
        mean = float(strongest.sum()) / max(len(strongest), 1)
        return min(mean, _LABELLED) if mean >= MIN_OBJECT else 0.0

    def _spell(self, link: Link, thing: Thing) -> str:
        """Return the link's words, or "" if its object wants a colour and has no clear one."""
        if not link.noun:
            return link.verb
        usage, noun, words = self._usage, link.noun, []
        is_part = (link.preposition or link.verb) in ("with", "wearing", "in")
        if is_part and usage.share_of(COLOURS, noun) >= _MIN_COLOURED_PART:
            words.append(self._subjects.colour(noun, thing.corners))
            if not words[0]:
                return ""
        usual = usage.modifiers[noun].most_common(1)[0][0]
        if usual not in COLOURS and usage.share_of([usual], noun) >= _USUAL:
            words.append(usual)
        counts = usage.articles[link.preposition or link.verb, noun]
        article = max(("a", "the"), key=counts.__getitem__)
        if counts[""] > 0.8 * counts.total() or (article == "a" and takes_no_a(noun)):
            article = ""
        parts = link.verb, link.preposition, noun_phrase(article, [*words, noun])
        return " ".join(filter(None, parts))


def zone_of(word: str, corners: Sequence[float]) -> list[float]:
    """Return where the object of a linking word must be. By default that is the box itself."""
    shares = next((zone for words, zone in _ZONES if word in words), (0, 0, 1, 1))
    x1, y1, x2, y2 = corners
    starts, sides = (x1, y1) * 2, (x2 - x1, y2 - y1) * 2
    return [start + side * share for start, side, share in zip(starts, sides, shares, strict=True)]


def _fills(corners: Sequence[float], zone: Sequence[float]) -> bool:
    """Return whether a third of the box lies in the zone, or a third of the zone in the box."""
    both: NDArray[np.float64] = np.array([corners, zone])
    shared = (both[:, 2:].min(0) - both[:, :2].max(0)).clip(min=0).prod()
    return bool(3 * shared >= (both[:, 2:] - both[:, :2]).prod(1).min())

"""Counts how people's phrases describe each noun, and how they link it to others."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ....text import normalize
from ....text.english import SMALL_WORDS, subject_of
from .colours import COLOURS

PEOPLE = [
    "person",
    "man",
    "woman",
    "boy",
    "girl",
    "child",
    "lady",
    "player",
    "skier",
    "surfer",
    "skateboarder",
    "baby",
]
# Data sets name some classes by words that people's phrases seldom use.
_OTHER_NAMES = {
    "airplane": "plane",
    "bicycle": "bike",
    "minibike": "motorcycle",
    "motorbike": "motorcycle",
    "aeroplane": "airplane plane",
    "sofa": "couch",
    "couch": "sofa",
    "armchair": "chair",
    "tv": "television monitor",
    "television": "tv",
    "tvmonitor": "tv television monitor",
    "diningtable": "table",
    "pottedplant": "plant",
    "handbag": "purse bag",
    "refrigerator": "fridge",
    "oven": "stove",
    "ashcan": "bin",
    "plaything": "toy",
    "sea": "ocean water",
    "river": "water",
    "road": "street",
    "suitcase": "luggage",
    "painting": "picture",
    "cushion": "pillow",
    "sconce": "lamp",
    "stairway": "stairs",
    "bannister": "railing",
    "apparel": "clothes",
    "name": "sign",
    "palm": "tree",
    "person": " ".join(PEOPLE),
}
OTHER_SPELLINGS = {"grey": "gray", "tan": "beige", "has": "with", "wears": "wearing"}
_MIN_NOUN_USES = 10
# A tail is a verb or a preposition or both, and then an object. A verb may also stand alone.
_TAIL = re.compile(
    r"(?:is |are )?(?P<verb>(?!building |ceiling )\w+ing |(?:parked|mounted) (?=[io]n |a[tl]))?"
    r"(?P<preposition>(?:on top of|next to|on|in|at|by|near|beside|with|under|above|over|against"
    r"|down|along|through) )?(?P<article>an? |the )?(?P<object>(?:\w+ ){0,3})"
)


class Link(NamedTuple):
    """Holds what joins a subject to the noun of its object. Any part may be empty."""

    verb: str
    preposition: str
    noun: str


class Usage:
    """Holds the counts of a list of English phrases.

    Attributes:
        subjects: how many phrases are about each noun.
        modifiers: for each noun, the words that stand just before it. "" counts its bare uses.
        articles: for each noun, and each pair of a linking word and a noun, "a", "the" and "".
        links: for each subject, its links. All people count as "person".
    """

    def __init__(self, phrases: Iterable[str]) -> None:
        self.subjects: Counter[str] = Counter()
        self.modifiers: dict[str, Counter[str]] = defaultdict(Counter)
        self.articles: dict[str | tuple[str, str], Counter[str]] = defaultdict(Counter)
        self.links: dict[str, Counter[Link]] = defaultdict(Counter)
        for phrase in phrases:
            words = [OTHER_SPELLINGS.get(word, word) for word in phrase.split()]
            self._count(words, subject_of(" ".join(words)))

    def nouns_for(self, name: str) -> list[str]:
        """Return the nouns that may stand for a class, whose names are parted by commas."""
        nouns = [subject_of(part) for part in map(normalize, name.split(",")) if part]
        nouns += [other for noun in nouns for other in _OTHER_NAMES.get(noun, "").split()]
        # A box holds one thing, so a plural serves only where it is the commoner form.
        nouns += [f"{noun}s" for noun in nouns if self.subjects[f"{noun}s"] > self.subjects[noun]]
        return [noun for noun in dict.fromkeys(nouns) if self.subjects[noun]] or nouns[:1]

    def is_noun(self, word: str) -> bool:
        """Return whether the word is often a subject or an object."""
        return not word.endswith("ing") and self.modifiers[word].total() >= _MIN_NOUN_USES

    def links_of(self, nouns: Iterable[str]) -> Counter[Link]:
        """Return the links of all these nouns together."""
        keys = dict.fromkeys("person" if noun in PEOPLE else noun for noun in nouns)
        return sum((self.links[key] for key in keys), Counter())

    def share_of(self, modifiers: Iterable[str], noun: str) -> float:
        """Return the share of the noun's uses that follow one of these words."""
        counts = self.modifiers[noun]
        return sum(counts[word] for word in modifiers) / max(counts.total(), 1)

    def colours_of(self, noun: str) -> dict[str, float]:
        """Return the colours that the noun is given, with their shares among those."""
        total = self.share_of(COLOURS, noun)
        return {name: self.share_of([name], noun) / total for name in COLOURS if total}

    def _count(self, words: list[str], subject: str) -> None:
        place = words.index(subject)
        self.subjects[subject] += 1
        if "of" not in words[:place]:  # "A patch of grass" does not make grass countable.
            self.articles[subject][_article(words[0])] += 1
        self._count_modifier(words[: place + 1])
        tail = _TAIL.fullmatch("".join(f"{word} " for word in words[place + 1 :]))
        if tail is None:
            return
        verb, preposition, article, rest = (part.strip() for part in tail.groups(""))
        named = rest.split()
        if not (verb or (preposition and named)) or SMALL_WORDS.intersection(named):
            return
        if named:
            self._count_modifier(named)
            self.articles[preposition or verb, named[-1]][_article(article)] += 1
        if named or not (preposition or article):
            link = Link(verb, preposition, named[-1] if named else "")
            self.links["person" if subject in PEOPLE else subject][link] += 1

    def _count_modifier(self, words: list[str]) -> None:
        *_, before, noun = ["", *words]
        self.modifiers[noun]["" if before in SMALL_WORDS else before] += 1


def _article(word: str) -> str:
    return {"a": "a", "an": "a", "the": "the"}.get(word, "")

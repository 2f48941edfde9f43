"""Captions a box with real phrases that the photograph bears out, and with ones of its own."""

from collections.abc import Callable, Sequence
from itertools import islice

from torch import Tensor

from ....structures.boxes import to_corners
from ....text.english import SMALL_WORDS, noun_phrase, subject_of
from .boxes import NamedBox
from .colours import COLOURS
from .evidence import Evidence
from .relations import MIN_OBJECT, Relations, zone_of
from .subjects import MIN_GUESS, Subjects, Thing
from .usage import OTHER_SPELLINGS, PEOPLE, Usage

Lookup = Callable[[Tensor, Sequence[Sequence[str]]], Sequence[Sequence[str]]]

_PROPOSALS, _CAPTIONS_A_BOX, _MIN_WORDS = 12, 3, 4
_MIN_NOUN, _MIN_OTHER_WORD = 0.11, 0.04  # A real phrase's word needs this much evidence.
_MIN_COLOUR_SHARE = 0.3
_LIGHT_WORDS = {*SMALL_WORDS, "wearing", "wears", "holding", "top", "front", "side"}


class Teacher:
    """Captions the boxes of one photograph.

    The nearest real phrases often have a detail that the photograph lacks, so each word is checked.
    Most things have too few phrases for one to fit, so a caption is also composed from parts.
    """

    def __init__(self, lookup: Lookup, usage: Usage, evidence: Evidence) -> None:
        self._lookup = lookup
        self._usage = usage
        self._evidence = evidence
        self._subjects = Subjects(usage, evidence)
        self._relations = Relations(usage, evidence)

    def __call__(self, boxes: Sequence[NamedBox], vectors: Tensor) -> list[list[str]]:
        """Return each box's captions. A box has none if nothing shows what it holds."""
        things = [self._subjects.identify(*pair) for pair in zip(boxes, vectors, strict=True)]
        named, captions = [thing for thing in things if thing], []
        proposals = self._lookup(vectors, [thing.nouns if thing else [] for thing in things])
        for box, vector, thing, phrases in zip(boxes, vectors, things, proposals, strict=True):
            corners = to_corners([box.bbox])[0].tolist()
            checked = (
                self._checked(phrase, corners, vector)
                for phrase in phrases[:_PROPOSALS]
                if thing or self._evidence.in_vector(subject_of(phrase), vector) >= MIN_GUESS
            )
            texts = list(islice(filter(None, checked), _CAPTIONS_A_BOX))
            if thing and not (texts and thing.noun in PEOPLE):  # People have phrases enough.
                composed = self._composed(thing, named)
                long = [text for text in composed if len(text.split()) >= _MIN_WORDS]
                texts = [*long[:1], *texts, *long[1:]] or composed
            captions.append(list(dict.fromkeys(texts))[:_CAPTIONS_A_BOX])
        return captions

    def _composed(self, thing: Thing, named: Sequence[Thing]) -> list[str]:
        subject = self._subjects.describe(thing)
        modifier = set(subject.split()[1:]) - {*COLOURS, *thing.name.split()}
        tails = [x for x in self._relations(thing, named) if modifier.isdisjoint(x.split())]
        return [f"{subject} {tail}" for tail in tails] or [subject]

    def _checked(self, phrase: str, corners: list[float], vector: Tensor) -> str:
        """Return the phrase with its colours put right, or "" if it says what is not shown."""
        words, subject = phrase.split(), subject_of(phrase)
        if words[-1] in _LIGHT_WORDS or len(words) - ("is" in words or "are" in words) < _MIN_WORDS:
            return ""
        for place, word in enumerate(words):
            if word == subject or word in _LIGHT_WORDS:
                continue
            if OTHER_SPELLINGS.get(word, word) in COLOURS:
                words[place] = self._true_colour(words, place, subject, corners)
                if not words[place]:
                    return ""
                if words[place] != word and words[place - 1 : place] in (["a"], ["an"]):
                    words[place - 1] = noun_phrase("a", words[place:]).split()[0]
            elif not self._is_shown(word, corners, vector):
                return ""
        return " ".join(words)

    def _is_shown(self, word: str, corners: list[float], vector: Tensor) -> bool:
        """Return whether the box as a whole shows the word, or a cell in it or next to it does."""
        least = _MIN_NOUN if self._usage.is_noun(word) else _MIN_OTHER_WORD
        if self._evidence.in_vector(word, vector) >= least:
            return True
        around = self._evidence.cells_in(zone_of("in", corners))
        return bool(self._evidence.in_cells(word)[around].max(initial=0) >= MIN_OBJECT)

    def _true_colour(self, words: list[str], place: int, subject: str, corners: list[float]) -> str:
        """Return the colour at `place` if the pixels have it, or one to take its place, or ""."""
        word, noun = words[place], subject_of(" ".join(words[place:]))
        noun = subject if OTHER_SPELLINGS.get(noun, noun) in COLOURS else noun
        is_alone = "and" not in words[max(place - 1, 0) : place + 2]
        share = self._evidence.colour_shares(noun, corners)[OTHER_SPELLINGS.get(word, word)]
        if share >= _MIN_COLOUR_SHARE / (1 if is_alone else 2):
            return word
        other = self._subjects.colour(noun, corners) if is_alone else ""
        return "" if other in words else other

"""Numbers the words, and tells rare ones from frequent ones."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from .tokenizer import normalize, tokenize

PAD, START, END, UNKNOWN, FIRST_WORD = range(5)


class Vocabulary:
    """Numbers words from `FIRST_WORD` on; the ids below it are the special tokens."""

    def __init__(self, words: Iterable[str] = ()) -> None:
        self.words = tuple(dict.fromkeys(words))
        spelled = {word: index for index, word in enumerate(self.words, FIRST_WORD)}
        # A stored vocabulary may have a word with a curly quote or a decomposed accent.
        others = [word for word in reversed(self.words) if not word.isascii()]
        self._ids = {normalize(word): spelled[word] for word in others} | spelled

    @classmethod
    def from_counts(cls, counts: Mapping[str, int], min_count: int = 1) -> "Vocabulary":
        """Return the words seen at least `min_count` times, the most frequent first."""
        kept = (word for word, count in counts.items() if count >= min_count)
        return cls(sorted(kept, key=lambda word: (-counts[word], word)))

    def __len__(self) -> int:
        """Return the number of ids, special tokens included."""
        return FIRST_WORD + len(self.words)

    def encode(self, text: str) -> list[int]:
        """Return the id of each word of a text, or `UNKNOWN`."""
        return [self._ids.get(word, UNKNOWN) for word in tokenize(text)]

    def known_ids(self, text: str) -> list[int]:
        """Return the ids of the words in `text` that the vocabulary has."""
        return [index for index in self.encode(text) if index != UNKNOWN]

    @property
    def word_ids(self) -> slice:
        """Return the range of the ids that are words."""
        return slice(FIRST_WORD, len(self))

    def decode(self, ids: Iterable[int]) -> str:
        """Return the words among `ids`, without the special tokens."""
        return " ".join(self.words[index - FIRST_WORD] for index in ids if index >= FIRST_WORD)


def rare_count(counts: ArrayLike, share: float) -> int:
    """Return the highest count up to which words make at most `share` of all occurrences.

    Half of any vocabulary is words that almost never occur, so the median word says little about
    what a text is made of. This quantile weighs each word by its occurrences.
    """
    values, words = np.unique(counts, return_counts=True)
    occurrences = (values * words).cumsum()
    return int(values[occurrences <= share * occurrences.max(initial=0)].max(initial=0))

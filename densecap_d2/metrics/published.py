"""Prepares text as DenseCap's preprocess.py does, for the protocol of the published scores."""

from collections import Counter
from collections.abc import Container, Iterable

from ..text import reference_tokens

MAX_WORDS = 15
MIN_COUNT = 15
# METEOR gets it as it stands, and splits it into three tokens that can each match.
UNKNOWN = "<UNK>"

_SPELLED_OUT = {"½": "half", "¢": "cent", "°": " degree"}
_IN_ASCII = str.maketrans("çèéû", "ceeu", "—™…") | str.maketrans(_SPELLED_OUT)


def published_tokens(text: str) -> list[str]:
    """Return `reference_tokens`, with the ten characters replaced that the original replaces."""
    return reference_tokens(text if text.isascii() else text.translate(_IN_ASCII))


def published_vocabulary(phrases: Iterable[str]) -> set[str]:
    """Return the words that occur `MIN_COUNT` times in the phrases of up to `MAX_WORDS` words."""
    counts = Counter(
        word
        for words in map(published_tokens, phrases)
        if len(words) <= MAX_WORDS
        for word in words
    )
    return {word for word, count in counts.items() if count >= MIN_COUNT}


def published_text(text: str, vocabulary: Container[str]) -> str:
    """Return the tokens joined by spaces, with `UNKNOWN` for each that the vocabulary lacks."""
    return " ".join(word if word in vocabulary else UNKNOWN for word in published_tokens(text))

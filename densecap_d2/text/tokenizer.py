"""Splits text into words: as the reference scorer does, and as the models do."""

import re
import string
import unicodedata

# Half a surrogate pair, which JSON can hold, is no character and cannot be encoded.
_DELETED = re.compile(f"[{re.escape(string.punctuation)}\0\ud800-\udfff]")
# Editors and phones put these in the place of ' and ".
_CURLY_QUOTES = re.compile("[\u2018\u2019\u02bc\u201c\u201d]")


def reference_tokens(text: str) -> list[str]:
    """Return DenseCap's tokens: lower case, with ASCII punctuation deleted, split on spaces."""
    return _DELETED.sub("", text.lower()).split()


def tokenize(text: str) -> list[str]:
    """Return the words that models learn, which are the same however a keyboard spelled them.

    They are `reference_tokens`, with accents composed and curly quotes deleted like straight ones.
    """
    if text.isascii():
        return reference_tokens(text)
    words = reference_tokens(_CURLY_QUOTES.sub("", unicodedata.normalize("NFC", text)))
    return [unicodedata.normalize("NFC", word) for word in words]


def normalize(text: str) -> str:
    """Return the words of `tokenize`, joined by single spaces."""
    return " ".join(tokenize(text))

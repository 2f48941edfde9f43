"""DenseCap's tokenisation, for training and scoring alike."""

import re
import string

# Half a surrogate pair, which JSON can hold, is no character and cannot be encoded.
_DELETED = re.compile(f"[{re.escape(string.punctuation)}\0\ud800-\udfff]")


def tokenize(text: str) -> list[str]:
    """Lower case, ASCII punctuation deleted ("T-shirt" is "tshirt"), split on white space."""
    return _DELETED.sub("", text.lower()).split()


def normalize(text: str) -> str:
    """The tokens, joined by single spaces."""
    return " ".join(tokenize(text))

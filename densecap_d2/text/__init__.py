"""How does text become word ids, and back?"""

from .tokenizer import normalize, reference_tokens, tokenize
from .vocabulary import END, FIRST_WORD, PAD, START, UNKNOWN, Vocabulary, rare_count

__all__ = [
    "END",
    "FIRST_WORD",
    "PAD",
    "START",
    "UNKNOWN",
    "Vocabulary",
    "normalize",
    "rare_count",
    "reference_tokens",
    "tokenize",
]

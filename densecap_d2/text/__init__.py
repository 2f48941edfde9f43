from .rarity import rare_count
from .tokenizer import normalize, tokenize
from .vocabulary import END, FIRST_WORD, PAD, START, UNKNOWN, Vocabulary

__all__ = [
    "END",
    "FIRST_WORD",
    "PAD",
    "START",
    "UNKNOWN",
    "Vocabulary",
    "normalize",
    "rare_count",
    "tokenize",
]

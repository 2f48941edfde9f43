"""Turns what `text.names` knows of English words into tables over a vocabulary."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from ...text import FIRST_WORD, names
from ...text.templates import RESERVED_WORDS, A

_REPEATABLE = frozenset(["a", "the", "of", "on", "in", "with", "and", "is", "are", "to", "at"])


class WordKinds(NamedTuple):
    """Holds one table (V,) for each kind of word. The flags are false for the special tokens.

    Attributes:
        stem: for each token, the first one that has its stem.
        article: the token that stands for "a" before each one as a noun: "a", or else "the".
    """

    stem: Tensor
    article: Tensor
    word: Tensor
    determiner: Tensor
    link: Tensor
    repeatable: Tensor
    colour: Tensor
    skin_colour: Tensor
    human: Tensor
    person: Tensor
    may_name: Tensor
    may_end: Tensor
    takes_an: Tensor


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def word_kinds(
    words: tuple[str, ...], device: torch.device, extra_names: frozenset[str] = frozenset()
) -> WordKinds:
    """Return the tables of a vocabulary that begins with `RESERVED_WORDS`."""

    def table(has: Callable[[str], bool]) -> Tensor:
        flags = [word not in RESERVED_WORDS[:2] and has(word) for word in words]
        return torch.tensor([False] * FIRST_WORD + flags, device=device)

    first: dict[str, int] = {}
    stems = [first.setdefault(names.stem(x), token) for token, x in enumerate(words, FIRST_WORD)]
    the = FIRST_WORD + words.index("the") if "the" in words else A
    return WordKinds(
        stem=torch.tensor([*range(FIRST_WORD), *stems], device=device),
        article=torch.where(table(names.takes_no_a), the, A),
        word=table(lambda word: word != "an"),
        determiner=table(names.DETERMINERS.__contains__),
        link=table(names.LINKS.__contains__),
        repeatable=table(_REPEATABLE.__contains__),
        colour=table(names.COLOURS.__contains__),
        skin_colour=table(names.SKIN_COLOURS.__contains__),
        human=table(names.HUMAN.__contains__),
        person=table(names.PERSONS.__contains__),
        may_name=table(lambda word: names.may_name(word) or word in extra_names),
        may_end=table(names.may_end),
        takes_an=table(names.takes_an),
    )

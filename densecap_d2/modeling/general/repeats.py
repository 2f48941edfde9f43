"""Marks down the regions that say again what a better region says."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from ...layers import shared_areas, while_loop
from ...text import FIRST_WORD, PAD, Vocabulary
from ...text.english import WordRoles
from ...text.names import BACKGROUNDS

_MAX_PASSES = 2**31


def repeat_factors(
    boxes: Tensor,
    tokens: Tensor,
    words: Sequence[str],
    overlap: float,
    factor: float = 0.5,
    share: float = 0.1,
) -> Tensor:
    """Return the share (B, R) of its score that each region keeps.

    Args:
        boxes, tokens: (B, R, 4) and (B, R, L), each image's by falling score.
        words: those of the tokens' `Vocabulary`.
        overlap: a region repeats a better one that has its subject, and is no repeat itself, if
            this share of the smaller box lies in the larger.
        factor: what any other region keeps for each better one with the same tokens.
        share: what a repeat keeps.
    """
    tokens = torch.where(tokens >= FIRST_WORD, tokens, PAD)
    ranks = torch.arange(tokens.shape[1], device=tokens.device)
    better = ranks < ranks[:, None]
    subjects = subject_tokens(tokens.flatten(0, 1), words).view_as(boxes[:, :, 0])
    near = _shared_of_smaller(boxes) >= overlap
    repeats = better & near & (subjects[:, None] == subjects[:, :, None])

    # Each pass settles at least one more region, and usually all are settled after two.
    def settle(kept: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        return ~(repeats & kept[:, None]).any(2), kept

    start = subjects >= 0, subjects < 0
    kept, _ = while_loop(lambda new, old: (new ^ old).any(), settle, start, _MAX_PASSES)
    times_said = (better & (tokens[:, None] == tokens[:, :, None]).all(3)).float().sum(2)
    return torch.where(kept, factor**times_said, share)


def background_factors(tokens: Tensor, words: Sequence[str], factor: float) -> Tensor:
    """Return (B, R): `factor` where a name (B, R, L) is of a wall, the sky or the like, else 1."""
    table = [False] * FIRST_WORD + [word in BACKGROUNDS for word in words]
    subjects = subject_tokens(tokens.flatten(0, 1), words).view_as(tokens[:, :, 0])
    return torch.where(torch.tensor(table, device=tokens.device)[subjects], factor, 1.0)


def _shared_of_smaller(boxes: Tensor) -> Tensor:
    """Return (B, R, R), the share of the smaller of two boxes that lies in the other."""
    shared, own = shared_areas(boxes[:, None], boxes[:, :, None]), shared_areas(boxes, boxes)
    return torch.where(shared > 0, shared / own[:, None].minimum(own[:, :, None]), 0.0)


def subject_tokens(tokens: Tensor, words: Sequence[str]) -> Tensor:
    """Return the token (R,) of each caption's subject: "cows" for "a herd of cows in a field"."""
    table = [WordRoles.of("")] * FIRST_WORD + [WordRoles.of(word) for word in words]
    tokens = F.pad(tokens, (0, 1), value=PAD)
    roles = torch.tensor(table, device=tokens.device)[tokens]
    is_plain, is_portion, is_of, is_article, ends_subject = roles.unbind(2)
    is_word = tokens != PAD

    def ahead(flags: Tensor, places: int) -> Tensor:
        return flags.roll(-places, dims=1)  # No word reads past the `PAD` at the end.

    def first(flags: Tensor) -> Tensor:
        return flags.int().argmax(1, keepdim=True)

    opens = is_portion & ahead(is_of, 1) & ahead(is_word, 2) & ((~is_plain).long().cumsum(1) == 0)
    start = torch.where(opens.any(1, keepdim=True), first(opens) + 2, 0)
    places = torch.arange(tokens.shape[1], device=tokens.device)
    is_subject = (ahead(ends_subject, 1) & ~is_article) | ~ahead(is_word, 1)
    return tokens.gather(1, first(is_subject & (places >= start)))[:, 0]


def number_words(captions: Sequence[str]) -> tuple[Tensor, Sequence[str]]:
    """Return the captions as tokens (R, L) of a vocabulary of their own, and its words."""
    rows = [caption.split() for caption in captions]
    words = Vocabulary(word for row in rows for word in row).words
    ids = {word: token for token, word in enumerate(words, FIRST_WORD)}
    length = max(map(len, rows), default=0)
    padded = [[ids[word] for word in row] + [PAD] * (length - len(row)) for row in rows]
    return torch.tensor(padded, dtype=torch.long).view(len(rows), length), words

"""Holds the vocabulary and its vectors, which travel together in the checkpoint."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import InputError
from ..storage.weights_file import tensor_to_text, text_to_tensor
from ..text import END, FIRST_WORD, PAD, START, Vocabulary

logger = logging.getLogger(__name__)

_BYTES_A_WORD = 32  # on average; one word may be longer


class WordEmbedding(nn.Module):
    """Embeds words and scores the next one, as W_V of ETDC's Eq. 4 does.

    It has a fixed `capacity` because detectron2 builds a model before it reads the checkpoint, and
    drops tensors of another shape. Only the rows in use are computed on.
    """

    spelling: Tensor

    def __init__(self, *, capacity: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(capacity, width) * width**-0.5)
        self.register_buffer("spelling", text_to_tensor("", capacity * _BYTES_A_WORD))
        self.register_load_state_dict_post_hook(_read_vocabulary)
        self.vocabulary = Vocabulary()

    def extend(self, words: Iterable[str]) -> None:
        """Add the new ones among `words`, in order, while they fit. Known words keep their rows."""
        wanted = Vocabulary([*self.vocabulary.words, *words]).words
        kept, room = [], len(self.spelling)
        for word in wanted[: max(len(self.weight) - FIRST_WORD, 0)]:
            room -= len(word.encode()) + 1
            if room < 0:
                break
            kept.append(word)
        if not kept:
            raise InputError(
                "The vocabulary would be empty. Lower MODEL.VOCABULARY.MIN_COUNT if the training "
                "set is small, and check MODEL.VOCABULARY.CAPACITY."
            )
        if len(kept) < len(wanted):
            logger.warning(
                "MODEL.VOCABULARY.CAPACITY is %d, so the %d rarest new words stay unknown.",
                len(self.weight),
                len(wanted) - len(kept),
            )
        self.spelling.copy_(text_to_tensor(" ".join(kept), len(self.spelling)))
        self.vocabulary = Vocabulary(kept)

    def forward(self, tokens: Tensor) -> Tensor:
        """Map tokens (N, L) to (N, L, D), scaled to the size of the sine positions."""
        return F.embedding(tokens, self.weight) * self.weight.shape[1] ** 0.5

    def logits(self, states: Tensor, multiple: int = 1) -> Tensor:
        """Map states (..., D) to the scores of all tokens (..., V).

        Args:
            multiple: minus infinity fills V up to a multiple of this, if the capacity allows it.
        """
        used = len(self.vocabulary)
        scores = F.linear(states, self.weight[: used + -used % multiple])
        if (width := int(scores.shape[-1])) > used:
            unused = torch.arange(used, width, device=states.device)
            scores.scatter_(-1, unused.expand(*states.shape[:-1], -1), -float("inf"))
        return scores

    def encode(self, captions: Sequence[str], max_words: int) -> Tensor:
        """Return tokens (N, L): each caption's words, `END`, then `PAD`."""
        rows = [[*self.vocabulary.encode(caption)[:max_words], END] for caption in captions]
        length = max(map(len, rows), default=1)
        padded = [row + [PAD] * (length - len(row)) for row in rows]
        return torch.tensor(padded, dtype=torch.long, device=self.weight.device).view(-1, length)


def _read_vocabulary(embedding: WordEmbedding, _: Any) -> None:
    embedding.vocabulary = Vocabulary(tensor_to_text(embedding.spelling).split())


def shift_right(tokens: Tensor) -> Tensor:
    """Return what a decoder reads to write `tokens` (N, L): `START`, then all but the last."""
    return F.pad(tokens[:, :-1], (1, 0), value=START)

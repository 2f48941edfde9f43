"""Defines what a search asks of a model, and the rules that every search keeps."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from ..text import END, PAD, START, UNKNOWN

BLOCK = 64  # Greedy search is faster if the scores of the next token fill whole blocks.


class Decoding(Protocol):
    """Holds N captions in the course of being written.

    Attributes:
        state: the tensors that `advance` replaces, which an exported loop has to carry.
    """

    state: Sequence[Tensor]

    def advance(self, tokens: Tensor) -> Tensor:
        """Read each caption's latest token (N,), `PAD` once it has ended; return states (N, D)."""

    def logits(self, states: Tensor) -> Tensor:
        """Map states (n, D) to the next token's scores (n, V), which the search may overwrite."""

    def reorder(self, parents: Tensor) -> None:
        """Make caption i continue what was caption `parents[i]`."""


class Hypotheses(NamedTuple):
    """Holds the captions that a search has written.

    Attributes:
        tokens: (N, max_words): the words, `END` if there is room for it, then `PAD`.
        log_probability: (N,), the mean over the words and `END`.
    """

    tokens: Tensor
    log_probability: Tensor


def live_rows(live: Tensor) -> Tensor:
    """Return the indices of the captions to score, among which are all the `live` (N,) ones.

    Leaving out the others saves most of the work on the vocabulary, but would make a GPU wait.
    """
    if live.is_cpu and not torch.compiler.is_compiling():
        return live.nonzero()[:, 0]
    return torch.arange(live.shape[0], device=live.device)


def next_log_probabilities(
    decoding: Decoding, written: Tensor, live: Tensor, once: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Read the latest tokens, and score those that may follow.

    Forbidden tokens keep their share of the softmax: a region that the model would rather call
    unknown should not get a confident second choice.

    Args:
        written: (N, L), `START` and the tokens so far.
        live: (N,), false for a caption that has ended.
        once: (V,), true for the words that a caption may not repeat.

    Returns:
        n rows, among which are all live ones; and their log-probabilities (n, V), which are minus
        infinity for a forbidden token.
    """
    states, rows = decoding.advance(written[:, -1]), live_rows(live)
    written = written[rows]
    latest = written[:, -1:]
    forbidden = [torch.full_like(latest, token) for token in (PAD, START, UNKNOWN)]
    forbidden.append(torch.where(latest == START, END, PAD))  # No caption is empty.
    if once is not None:
        forbidden.append(torch.where(once[written], written, PAD))
    scores = decoding.logits(states[rows]).float().log_softmax(1)
    return rows, scores.scatter_(1, torch.cat(forbidden, dim=1), -inf)

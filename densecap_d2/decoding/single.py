"""Implements the searches that follow a single hypothesis."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from ..layers import while_loop
from ..text import END, PAD, START, UNKNOWN
from .interface import BLOCK, Decoding, Hypotheses, next_log_probabilities


def greedy_search(
    decoding: Decoding,
    count: int,
    *,
    max_words: int,
    device: torch.device,
    once: Tensor | None = None,
) -> Hypotheses:
    """Write `count` captions by the likeliest word. `once` (V,) marks words not to repeat."""
    return _write(decoding, count, max_words, device, _likeliest, once)


def sample_search(
    decoding: Decoding, count: int, *, max_words: int, device: torch.device
) -> Hypotheses:
    """Write `count` captions, drawing each word by its probability among those that may follow."""

    def draw(scores: Tensor) -> Tensor:
        # `torch.multinomial` would draw a random number for every word of the vocabulary.
        bounds = scores.softmax(1).cumsum(1)
        total = bounds[:, -1:]
        return torch.searchsorted(bounds, total * (1 - torch.rand_like(total)))[:, 0]

    return _write(decoding, count, max_words, device, draw)


def log_likelihoods(logits: Tensor, tokens: Tensor) -> Tensor:
    """Return the log-probability (N,) that `sample_search` writes `tokens`, given their logits."""
    forbidden = torch.zeros_like(logits[0], dtype=torch.bool)
    forbidden[:, [PAD, START, UNKNOWN]] = forbidden[0, END] = True
    scores = logits.float().masked_fill(forbidden, -float("inf")).log_softmax(2)
    return scores.gather(2, tokens[..., None])[..., 0].masked_fill(tokens == PAD, 0).sum(1)


def _likeliest(scores: Tensor) -> Tensor:
    """Return `scores.argmax(1)`. A maximum is much faster to find than its place."""
    if int(scores.shape[1]) % BLOCK:
        return scores.argmax(1)
    blocks = scores.unflatten(1, (-1, BLOCK))
    best = blocks.amax(2).argmax(1)
    return best * BLOCK + blocks.gather(1, best[:, None, None].expand(-1, 1, BLOCK))[:, 0].argmax(1)


def write_word(
    decoding: Decoding,
    choose: Callable[[Tensor], Tensor],
    once: Tensor | None,
    live: Tensor,
    written: Tensor,
    total: Tensor,
    *state: Tensor,
) -> tuple[Tensor, ...]:
    """Take one step of a search, and return the new values of the arguments from `live` on.

    Args:
        choose: maps log-probabilities (n, V) to tokens (n,).
        live, written, once: as for `next_log_probabilities`.
        total: (N,), the sum of each caption's log-probabilities.
        state: that of the decoding.
    """
    decoding.state = state
    rows, scores = next_log_probabilities(decoding, written, live, once)
    chosen = choose(scores)
    gain = torch.zeros_like(total).scatter(0, rows, scores.gather(1, chosen[:, None])[:, 0])
    tokens = torch.where(live, written[:, 0].scatter(0, rows, chosen), PAD)
    written = torch.cat([written, tokens[:, None]], dim=1)
    return live & (tokens != END), written, total + torch.where(live, gain, 0.0), *decoding.state


def _write(
    decoding: Decoding,
    count: int,
    max_words: int,
    device: torch.device,
    choose: Callable[[Tensor], Tensor],
    once: Tensor | None = None,
) -> Hypotheses:
    total = torch.zeros(count, device=device)
    written = torch.full((count, 1), START, dtype=torch.long, device=device)
    start = [total == 0, written, total, *decoding.state]
    step = partial(write_word, decoding, choose, once)
    _, written, total, *_ = while_loop(lambda live, *_: live.any(), step, start, max_words)
    written = F.pad(written, (0, max_words), value=PAD)[:, 1 : max_words + 1].contiguous()
    return Hypotheses(written, total / (written != PAD).sum(1))

"""Implements the searches that follow a single hypothesis."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..text import END, PAD, START, UNKNOWN
from .decoding import Decoding, Hypotheses, all_ended, forbid_repeats, next_log_probabilities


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
    # NumPy's is vectorised, and takes a tenth of the time of PyTorch's.
    return torch.tensor(scores.numpy(force=True).argmax(1)) if scores.is_cpu else scores.argmax(1)


def _write(
    decoding: Decoding,
    count: int,
    max_words: int,
    device: torch.device,
    choose: Callable[[Tensor], Tensor],
    once: Tensor | None = None,
) -> Hypotheses:
    written = torch.full((count, max_words), PAD, device=device)
    tokens = torch.full((count,), START, device=device)
    live = torch.ones(count, dtype=torch.bool, device=device)
    total = torch.zeros(count, device=device)
    for position in range(max_words):
        if all_ended(live, position):
            break
        scores = next_log_probabilities(decoding, tokens, live, first=position == 0)
        written[:, position] = tokens = choose(forbid_repeats(scores, written, once))
        total += scores.gather(1, tokens[:, None])[:, 0]
        live = live & (tokens != END)
    return Hypotheses(written, total / (written != PAD).sum(1))

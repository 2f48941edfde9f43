"""Implements beam search."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ..layers import while_loop
from ..text import END, PAD, START
from .interface import Decoding, Hypotheses, next_log_probabilities


def beam_search(
    decoding: Decoding,
    count: int,
    *,
    beams: int,
    max_words: int,
    device: torch.device,
    once: Tensor | None = None,
) -> Hypotheses:
    """Return the best of each caption's `beam_hypotheses`.

    The best mean log-probability wins, since the sum would favour short captions.
    """
    hypotheses = beam_hypotheses(
        decoding, count, beams=beams, max_words=max_words, device=device, once=once
    )
    mean, best = hypotheses.log_probability.view(count, beams).max(1)
    return Hypotheses(hypotheses.tokens[torch.arange(count, device=device) * beams + best], mean)


def beam_hypotheses(
    decoding: Decoding,
    count: int,
    *,
    beams: int,
    max_words: int,
    device: torch.device,
    once: Tensor | None = None,
) -> Hypotheses:
    """Write `count` captions, keeping the `beams` likeliest hypotheses of each.

    Ended hypotheses stay in the beam. Where the vocabulary allows too few, the likeliest repeats.

    Args:
        decoding: of `count * beams` rows, in which a caption's hypotheses lie side by side, as they
            do in the result.
        once: (V,), true for the words that a caption may not repeat.
    """
    first_row = torch.arange(count, device=device) * beams

    def step(live: Tensor, written: Tensor, total: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        decoding.state = state
        rows, scores = next_log_probabilities(decoding, written, live, once)
        size = int(scores.shape[1])
        # An ended caption takes `PAD` at no cost, and nothing else.
        ended = torch.where(torch.arange(size, device=device) == PAD, 0.0, -float("inf"))
        places = torch.zeros_like(written[:, 0]).scatter(
            0, rows, torch.ones_like(rows).cumsum(0) - 1
        )
        gain = torch.where(live[:, None], scores[places], ended)
        total, chosen = (total.view(-1, 1) + gain).view(count, beams * size).topk(beams)
        parents = (first_row[:, None] + chosen // size).flatten()
        tokens = (chosen % size).flatten()
        decoding.reorder(parents)
        written = torch.cat([written[parents], tokens[:, None]], dim=1)
        live = live[parents] & (tokens != END) & total.flatten().isfinite()
        return live, written, total, *decoding.state

    written = torch.full((count * beams, 1), START, dtype=torch.long, device=device)
    # The hypotheses start alike, and only one of them may branch.
    total = F.pad(torch.zeros(count, 1, device=device), (0, beams - 1), value=-float("inf"))
    start = [written[:, 0] == START, written, total, *decoding.state]
    _, written, total, *_ = while_loop(lambda live, *_: live.any(), step, start, max_words)
    written = F.pad(written, (0, max_words), value=PAD)[:, 1 : max_words + 1]
    rows = (first_row[:, None] + torch.arange(beams, device=device) * total.isfinite()).flatten()
    return Hypotheses(written[rows], (total.flatten() / (written != PAD).sum(1))[rows])

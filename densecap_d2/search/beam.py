"""Implements beam search."""

import torch
from torch import Tensor

from ..text import END, PAD, START
from .decoding import Decoding, Hypotheses, all_ended, forbid_repeats, next_log_probabilities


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
    written = torch.full((count * beams, max_words), PAD, device=device)
    tokens = torch.full((count * beams,), START, device=device)
    live = torch.ones(count * beams, dtype=torch.bool, device=device)
    total = torch.full((count, beams), -float("inf"), device=device)
    total[:, 0] = 0  # the hypotheses start alike, and only one of them may branch
    first_row = torch.arange(count, device=device) * beams
    for position in range(max_words):
        if all_ended(live, position):
            break
        gain = next_log_probabilities(decoding, tokens, live, first=position == 0)
        gain = forbid_repeats(gain, written, once)
        size = gain.shape[1]
        total, chosen = (total.view(-1, 1) + gain).view(count, beams * size).topk(beams)
        parents = (first_row[:, None] + chosen // size).flatten()
        tokens = (chosen % size).flatten()
        decoding.reorder(parents)
        written = written[parents]
        written[:, position] = tokens
        live = live[parents] & (tokens != END) & total.flatten().isfinite()
    rows = (first_row[:, None] + torch.arange(beams, device=device) * total.isfinite()).flatten()
    return Hypotheses(written[rows], (total.flatten() / (written != PAD).sum(1))[rows])

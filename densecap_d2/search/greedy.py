import torch

from ..text import END, PAD, START
from .decoding import Decoding, Found, all_ended, next_log_probabilities


def greedy_search(decoding: Decoding, count: int, *, max_words: int, device: torch.device) -> Found:
    """Write `count` captions, each time taking the likeliest word."""
    written = torch.full((count, max_words), PAD, device=device)
    tokens = torch.full((count,), START, device=device)
    live = torch.ones(count, dtype=torch.bool, device=device)
    total = torch.zeros(count, device=device)
    for position in range(max_words):
        if all_ended(live, position):
            break
        gain, tokens = next_log_probabilities(decoding, tokens, live, first=position == 0).max(1)
        written[:, position] = tokens
        total += gain
        live = live & (tokens != END)
    return Found(written, total / (written != PAD).sum(1))

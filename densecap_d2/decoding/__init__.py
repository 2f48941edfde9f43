"""Which words does a decoder write? It has greedy, sampling and beam search."""

from .beam import beam_hypotheses, beam_search
from .interface import BLOCK, Decoding, Hypotheses, live_rows
from .single import greedy_search, log_likelihoods, sample_search

__all__ = [
    "BLOCK",
    "Decoding",
    "Hypotheses",
    "beam_hypotheses",
    "beam_search",
    "greedy_search",
    "live_rows",
    "log_likelihoods",
    "sample_search",
]

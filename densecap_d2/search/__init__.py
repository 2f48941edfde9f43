from .beam import beam_hypotheses, beam_search
from .decoding import Decoding, Found
from .single import greedy_search, log_likelihoods, sample_search

__all__ = [
    "Decoding",
    "Found",
    "beam_hypotheses",
    "beam_search",
    "greedy_search",
    "log_likelihoods",
    "sample_search",
]

"""Defines what a search asks of a model, and the rules that every search keeps."""

from math import inf
from typing import NamedTuple, Protocol

from torch import Tensor

from ..layers import log_softmax_
from ..text import END, PAD, START, UNKNOWN


class Decoding(Protocol):
    """Holds N captions in the course of being written."""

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


def next_log_probabilities(
    decoding: Decoding, tokens: Tensor, live: Tensor, *, first: bool
) -> Tensor:
    """Return the next token's log-probabilities (N, V), minus infinity where it may not follow.

    An ended caption takes `PAD` at no cost. Forbidden tokens keep their share of the softmax: a
    region that the model would rather call unknown should not get a confident second choice.
    """
    states = decoding.advance(tokens)
    if states.is_cpu and not live.all():
        # Picking the live rows saves most of the projection, but would make a GPU wait.
        of_live = log_softmax_(decoding.logits(states[live]))
        scores = of_live.new_full((len(tokens), of_live.shape[1]), -inf)
        scores[live] = of_live
    else:
        scores = log_softmax_(decoding.logits(states))
        if not states.is_cpu:
            scores.masked_fill_(~live[:, None], -inf)
    for forbidden in (START, UNKNOWN, END) if first else (START, UNKNOWN):
        scores[:, forbidden] = -inf
    scores[:, PAD].masked_fill_(live, -inf).masked_fill_(~live, 0)
    return scores


def forbid_repeats(scores: Tensor, written: Tensor, once: Tensor | None) -> Tensor:
    """Forbid in `scores` (N, V) the tokens of `written` (N, L) that stand only `once` (V,)."""
    if once is None:
        return scores
    return scores.scatter(1, written, scores.gather(1, written).masked_fill(once[written], -inf))


def all_ended(live: Tensor, position: int) -> bool:
    """Return whether to stop early. Asking stalls a GPU, so it is asked at every fourth word."""
    return (live.is_cpu or position % 4 == 3) and not live.any()

"""Weighs each word by whether a region's SigLIP vector shows it.

A captioner that learned from a teacher's phrases repeats their details from habit, as in "a
building behind the cow". The phrase memory tells what each word looks like, with no text tower.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ...text import PAD
from ..etdc.decoder import CachedDecoding, Decoder, EncodedRegions

_RIDGE = 3.0
# A word is shown if the region's vector holds more than this share of the word's direction.
_SHOWN_SHARE = 0.24
# The first words are left to the decoder, which knows better what the box itself holds.
_FREE_WORDS = 2
_DOUBT = 2.0


def fit_directions(words: Tensor, vectors: Tensor) -> Tensor:
    """Return what each token adds to a phrase's vector (tokens, K), by ridge regression.

    Args:
        words, vectors: each phrase's padded tokens (phrases, L), and its centred vector.
    """
    used, columns = words.long().unique(return_inverse=True)
    count, real = len(used), slice(int(used[0] == PAD), None)  # `PAD` is the lowest token.
    pairs = (count * columns[:, :, None] + columns[:, None]).flatten()
    gram = torch.zeros(count**2).index_add_(0, pairs, torch.ones(len(pairs)))
    gram = gram.view(count, count)[real, real]
    gram.diagonal().add_(_RIDGE)
    sums = vectors.new_zeros(count, vectors.shape[1])
    for column in columns.unbind(1):
        sums.index_add_(0, column, vectors)
    directions = vectors.new_zeros(int(used.max()) + 1, vectors.shape[1])
    directions[used[real]] = torch.cholesky_solve(sums[real], torch.linalg.cholesky(gram))
    return directions


def word_evidence(projected: Tensor, directions: Tensor, weighed: Tensor) -> Tensor:
    """Return the evidence (N, V) for each token in each projected region (N, K).

    It is 0 where `weighed` (V,) is false, and for a word that no stored phrase has. It is near 0
    for a word that changes a picture little, such as "wearing".
    """
    evidence = F.linear(projected, directions).float() - _SHOWN_SHARE * directions.square().sum(1)
    return F.pad(evidence, (0, weighed.shape[0] - directions.shape[0])) * weighed


def log_confidence(evidence: Tensor, tokens: Tensor) -> Tensor:
    """Return what captions (N, L) lose of their mean log-probability for want of evidence."""
    return _DOUBT * F.logsigmoid(evidence.gather(1, tokens).sum(1))


@dataclass(frozen=True, kw_only=True)
class GuidedRegions(EncodedRegions):
    """Also holds the `evidence` (N, V): how much each region shows each word, as logits."""

    evidence: Tensor


class GuidedDecoding(CachedDecoding):
    """Adds the regions' evidence to the logits. A state is the decoder's, and then the evidence."""

    def __init__(self, decoder: Decoder, regions: EncodedRegions, beams: int = 1) -> None:
        super().__init__(decoder, regions, beams)
        assert isinstance(regions, GuidedRegions)
        self._evidence = regions.evidence[:, None].expand(-1, beams, -1).flatten(0, 1)
        self._width = int(decoder.embedding.weight.shape[1])

    def advance(self, tokens: Tensor) -> Tensor:
        is_guided = self.state[0].shape[0] >= _FREE_WORDS
        return torch.cat([super().advance(tokens), self._evidence * is_guided], dim=1)

    def logits(self, states: Tensor) -> Tensor:
        return super().logits(states[:, : self._width]) + states[:, self._width :]

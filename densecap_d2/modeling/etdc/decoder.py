"""Implements the caption decoder (Eq. 4; with TCM, Eq. 6)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor, nn

from ...decoding import BLOCK
from ...layers import (
    AddAndNorm,
    CrossAttention,
    FeedForward,
    MultiHeadAttention,
    sine_positions,
)
from ..word_embedding import WordEmbedding
from .tcm import Neighbourhood, TextualContext


@dataclass(frozen=True)
class EncodedRegions:
    """Holds all that the decoder knows of N regions before their first word.

    Attributes:
        visual: for each layer, the encoder's output as `CrossAttention` has prepared it.
        present: (N, 2 + O), false on the encoder's padding; None if there is none.
        fixed: for each layer (N, L, D), the TCM input of captions already chosen. With it, the
            decoder takes any number of hypotheses for each region, which read these neighbours.
    """

    visual: Sequence[tuple[Tensor, ...]]
    present: Tensor | None
    neighbourhood: Neighbourhood
    fixed: Sequence[Tensor] | None = None

    @property
    def count(self) -> int:
        """Return N. Unlike `len`, it stays a variable while the model is traced."""
        return self.neighbourhood.places.shape[0]


class DecoderLayer(nn.Module):
    """Attends to a caption's own words, to its neighbours' words, and to the image."""

    def __init__(
        self, *, width: int, feedforward_width: int, heads: int, dropout: float, tcm: bool
    ) -> None:
        super().__init__()
        self.self_attention = MultiHeadAttention(width, heads)
        self.after_self_attention = AddAndNorm(width, dropout)
        self.tcm = TextualContext(width, heads) if tcm else None
        if tcm:
            self.after_tcm = AddAndNorm(width, dropout)
        self.cross_attention = CrossAttention(width, heads)
        self.after_cross_attention = AddAndNorm(width, dropout)
        self.feedforward = FeedForward(width, feedforward_width)
        self.after_feedforward = AddAndNorm(width, dropout)

    def read_own_words(self, words: Tensor, cache: list[Tensor] | None) -> Tensor:
        """Return delta of Eq. 6. With a cache, `words` is the latest word alone."""
        attention = self.self_attention
        attended = attention.step(words, cache) if cache else attention(words, causal=True)
        return self.after_self_attention(attended, words)

    def read_neighbours(
        self, delta: Tensor, neighbourhood: Neighbourhood, fixed: Tensor | None
    ) -> Tensor:
        """Return Y of Eq. 6, with a residual and a norm as around every other sublayer."""
        if self.tcm is None:
            return delta
        if fixed is None:
            return self.after_tcm(self.tcm(delta, neighbourhood), delta)
        return self.after_tcm(self.tcm.read_fixed(delta, fixed, neighbourhood), delta)

    def read_image(self, y: Tensor, visual: tuple[Tensor, ...], present: Tensor | None) -> Tensor:
        """Return omega of Eq. 6 after the feed-forward network."""
        # A region's hypotheses become one longer row of queries, and so share its keys.
        count = visual[0].shape[0]
        rows = y if y.shape[0] == count else y.reshape(count, -1, y.shape[2])
        attended = self.cross_attention.read(rows, visual, present)
        omega = self.after_cross_attention(attended.view_as(y), y)
        return self.after_feedforward(self.feedforward(omega), omega)


class Decoder(nn.Module):
    """Stacks decoder layers, of which layer l reads encoder layer l."""

    def __init__(
        self,
        *,
        embedding: WordEmbedding,
        layers: int,
        width: int,
        feedforward_width: int,
        heads: int,
        dropout: float,
        tcm: bool,
    ) -> None:
        super().__init__()
        self.embedding = embedding
        self.has_tcm = tcm
        self.dropout = nn.Dropout(dropout)
        self._layers = [
            DecoderLayer(
                width=width,
                feedforward_width=feedforward_width,
                heads=heads,
                dropout=dropout,
                tcm=tcm,
            )
            for _ in range(layers)
        ]
        self.layers = nn.ModuleList(self._layers)

    def prepare(
        self, encoded: Sequence[Tensor], present: Tensor | None, neighbourhood: Neighbourhood
    ) -> EncodedRegions:
        """Project each encoder layer's output (N, 2 + O, D) once, for all words."""
        pairs = zip(self._layers, encoded, strict=True)
        visual = [layer.cross_attention.prepare(tokens) for layer, tokens in pairs]
        return EncodedRegions(visual, present, neighbourhood)

    def forward(self, tokens: Tensor, regions: EncodedRegions) -> Tensor:
        """Map tokens (N, L) that begin with `START` to states (N, L, D), by teacher forcing.

        Tokens (1, L) stand for the same words in every region.
        """
        return self.run(tokens, regions)[0]

    def fix_neighbours(self, tokens: Tensor, regions: EncodedRegions) -> EncodedRegions:
        """Fix what TCM reads of the other regions to the captions `tokens` (N, L)."""
        return replace(regions, fixed=self.run(tokens, regions, only_deltas=True)[1])

    def tcm_attention(self, tokens: Tensor, regions: EncodedRegions) -> list[Tensor]:
        """Return each layer's attention between the regions at each position (B, L, R, R)."""
        pairs = zip(self._layers, self.run(tokens, regions)[1], strict=True)
        return [
            layer.tcm.weights(delta, regions.neighbourhood) for layer, delta in pairs if layer.tcm
        ]

    def run(
        self,
        tokens: Tensor,
        regions: EncodedRegions,
        caches: Sequence[list[Tensor]] | None = None,
        only_deltas: bool = False,
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the states of `tokens`, which follow the words in the caches, and each delta."""
        start = caches[0][0].shape[0] if caches else 0
        stop = start + tokens.shape[1]
        words = self.embedding(tokens)
        positions = sine_positions(stop, int(words.shape[2]), words.device, start)
        words = self.dropout(words + positions)
        deltas = []
        for index, layer in enumerate(self._layers):
            delta = layer.read_own_words(words, caches[index] if caches else None)
            shared = not caches and len(delta) == 1
            deltas.append(delta.expand(regions.count, -1, -1) if shared else delta)
            if only_deltas and len(deltas) == len(self._layers):
                break
            fixed = regions.fixed[index][:, start:stop] if regions.fixed else None
            y = layer.read_neighbours(deltas[-1], regions.neighbourhood, fixed)
            words = layer.read_image(y, regions.visual[index], regions.present)
        return words, deltas


class CachedDecoding:
    """Lets a search drive the decoder one word at a time."""

    def __init__(self, decoder: Decoder, regions: EncodedRegions, beams: int = 1) -> None:
        """Begin `beams` captions of each region. The `state` is each layer's keys and values."""
        self._decoder = decoder
        self._regions = regions
        visual, width = regions.visual[0][0], decoder.embedding.weight.shape[1]
        heads = visual.shape[1]
        empty = visual.new_zeros(0, regions.count * beams, heads, width // heads)
        self.state: Sequence[Tensor] = [empty] * (2 * len(decoder.layers))

    def advance(self, tokens: Tensor) -> Tensor:
        caches = [list(self.state[i : i + 2]) for i in range(0, len(self.state), 2)]
        states, _ = self._decoder.run(tokens[:, None], self._regions, caches)
        self.state = [part for cache in caches for part in cache]
        return states[:, 0]

    def logits(self, states: Tensor) -> Tensor:
        return self._decoder.embedding.logits(states)

    def reorder(self, parents: Tensor) -> None:
        self.state = [part[:, parents] for part in self.state]


class PaddedDecoding(CachedDecoding):
    """Adds tokens that are never chosen, so that the scores fill whole blocks."""

    def logits(self, states: Tensor) -> Tensor:
        return self._decoder.embedding.logits(states, BLOCK)

"""Implements one coarse and two fine LSTMs, with their attention (Eq. 11 and 12)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..word_embedding import WordEmbedding

STAGES = 3

States = Sequence[tuple[Tensor, Tensor]]  # each stage's h and c, (N, D)


class SpatialAttention(nn.Module):
    """Computes g of Eq. 12 as W_v (alpha . Z) + b.

    The weights are alpha = softmax(w . tanh(W_z Z + W_h guide)).
    """

    def __init__(self, *, channels: int, width: int, attention_width: int) -> None:
        super().__init__()
        self.keys = nn.Linear(channels, attention_width)
        self.query = nn.Linear(width, attention_width, bias=False)
        self.score = nn.Linear(attention_width, 1, bias=False)
        self.value = nn.Linear(channels, width)

    def forward(self, guide: Tensor, cells: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Attend over the cells of each caption's image.

        Args:
            guide: (B * K, D), an image's K captions side by side.
            cells: Z, (B, cells, channels).
            keys: `self.keys(cells)`, which all words of all K captions share.

        Returns:
            the attended feature (B * K, D), and alpha (B * K, cells).
        """
        queries = self.query(guide).unflatten(0, (len(cells), -1))
        alpha = self.score((keys[:, None] + queries[:, :, None]).tanh_())[..., 0].softmax(2)
        return self.value(alpha @ cells).flatten(0, 1), alpha.flatten(0, 1)


class Visual(NamedTuple):
    """Holds all that the decoder knows of B images, however many captions each gets.

    Attributes:
        cells: Z, (B, cells, channels).
        mean: f(Z), projected to (B, D).
        keys: for each fine stage (B, cells, attention width).
    """

    cells: Tensor
    mean: Tensor
    keys: Sequence[Tensor]


class StackedDecoder(nn.Module):
    """Decodes N = B * K rows, in which an image's K captions lie side by side."""

    def __init__(
        self,
        *,
        embedding: WordEmbedding,
        channels: int,
        width: int,
        attention_width: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.embedding = embedding
        self.norm = nn.LayerNorm(channels)
        self.mean = nn.Sequential(nn.Linear(channels, width), nn.LayerNorm(width))
        self._attentions = [
            SpatialAttention(channels=channels, width=width, attention_width=attention_width)
            for _ in range(STAGES - 1)
        ]
        self.attentions = nn.ModuleList(self._attentions)
        self.lstms = nn.ModuleList(nn.LSTMCell(3 * width, width) for _ in range(STAGES))
        # The stages share the word vectors that score their outputs, each through a layer its own.
        self.outputs = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width)) for _ in range(STAGES)
        )
        self.dropout = nn.Dropout(dropout)

    def prepare(self, cells: Tensor) -> Visual:
        """Project the cells (B, cells, channels) once, for all words."""
        cells = self.norm(cells)
        keys = [attention.keys(cells) for attention in self._attentions]
        return Visual(cells, self.mean(cells.mean(1)), keys)

    def step(self, tokens: Tensor, visual: Visual, states: States | None) -> tuple[States, Tensor]:
        """Read one word (N,), and return the new states and the last stage's alpha (N, cells)."""
        word = self.dropout(self.embedding(tokens))
        states = states or [(torch.zeros_like(word), torch.zeros_like(word))] * STAGES
        mean = visual.mean.repeat_interleave(len(tokens) // len(visual.mean), dim=0)
        new = [self.lstms[0](torch.cat([word, mean, states[-1][0]], dim=1), states[0])]  # Eq. 11
        attended = torch.zeros_like(word)
        for stage, (attention, keys) in enumerate(
            zip(self._attentions, visual.keys, strict=True), 1
        ):
            # Eq. 12. The stage before guides the attention, by its state and by what it attended.
            below = new[-1][0]
            attended, alpha = attention(below + attended, visual.cells, keys)
            new.append(self.lstms[stage](torch.cat([word, attended, below], dim=1), states[stage]))
        return new, alpha

    def forward(self, tokens: Tensor, visual: Visual) -> tuple[Tensor, Tensor]:
        """Read tokens (N, L) that begin with `START`, by teacher forcing.

        Returns:
            what each stage scores the next word by (stages, N, L, D), and alpha (N, L, cells).
        """
        states, hidden, alphas = None, [], []
        for word in tokens.unbind(1):
            states, alpha = self.step(word, visual, states)
            hidden.append(torch.stack([h for h, _ in states]))
            alphas.append(alpha)
        return self.read_out(torch.stack(hidden, dim=2).unbind()), torch.stack(alphas, dim=1)

    def read_out(self, hidden: Sequence[Tensor]) -> Tensor:
        """Map each stage's h (..., D) to (stages, ..., D)."""
        pairs = zip(self.outputs, hidden, strict=True)
        return torch.stack([output(self.dropout(h)) for output, h in pairs])


class StackedDecoding:
    """Lets a search drive the decoder one word at a time."""

    def __init__(
        self, decoder: StackedDecoder, visual: Visual, stages: Tensor | None = None, beams: int = 1
    ) -> None:
        """Begin the captions. The `state` is each stage's h and c.

        Args:
            stages: (N,), the stage that chooses each row's words. Without it, the last stage
                writes `beams` captions of each image.
        """
        self._decoder = decoder
        self._visual = visual
        self._stages = stages
        rows = len(visual.mean) * beams if stages is None else len(stages)
        zeros = decoder.embedding.weight.new_zeros(rows, visual.mean.shape[1])
        self.state: Sequence[Tensor] = [zeros] * (2 * STAGES)

    def advance(self, tokens: Tensor) -> Tensor:
        before = list(zip(self.state[::2], self.state[1::2], strict=True))
        states, _ = self._decoder.step(tokens, self._visual, before)
        self.state = [part for pair in states for part in pair]
        outputs = self._decoder.read_out(self.state[::2])
        if self._stages is None:
            return outputs[-1]
        return outputs[self._stages, torch.arange(len(tokens), device=tokens.device)]

    def logits(self, states: Tensor) -> Tensor:
        return self._decoder.embedding.logits(states)

    def reorder(self, parents: Tensor) -> None:
        self.state = [part[parents] for part in self.state]

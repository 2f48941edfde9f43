"""Implements the Textual Context Module (Eq. 6 and 7)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from ...layers import MultiHeadAttention, masked_softmax


@dataclass(frozen=True)
class Neighbourhood:
    """Says which may read which among the N regions of a batch.

    The decoder works on (N, ...), which has no padding rows. Only TCM needs (B, R, ...).

    Attributes:
        rows: (B, R), each place's region among the N; any region where the place is padding.
        places: (N,), each region's place among the B * R.
        visible: (B, R, R), true where a region may read another. Every place reads itself, since
            a softmax over nothing is NaN.
    """

    rows: Tensor
    places: Tensor
    visible: Tensor

    @classmethod
    def of(
        cls,
        boxes: Sequence[Tensor],
        *,
        max_neighbours: int = 0,
        dropout: float = 0.0,
        blocked_pairs: Sequence[Tensor] | None = None,
    ) -> "Neighbourhood":
        """Return the neighbourhood of a batch's boxes.

        Args:
            boxes: for each image (R, 4).
            max_neighbours: how many other regions each one reads, the nearest first. 0: all.
            dropout: the chance that a neighbour is hidden.
            blocked_pairs: for each image (R, R), the pairs that may not read each other.
        """
        corners = (pad_sequence(list(boxes), True) if len(boxes) > 1 else boxes[0][None]).float()
        size, device = corners.shape[1], corners.device
        counts = torch.tensor([per_image.shape[0] for per_image in boxes], device=device)
        real = torch.arange(size, device=device) < counts[:, None]
        itself = torch.eye(size, dtype=torch.bool, device=device)
        others = real[:, :, None] & real[:, None] & ~itself
        if blocked_pairs:
            padded = [F.pad(pairs, (0, size - pairs.shape[0]) * 2) for pairs in blocked_pairs]
            others = others & ~torch.stack([pairs.to(device) for pairs in padded])
        if max_neighbours > 0:
            distance = torch.cdist(corners, corners, p=1).masked_fill(~others, float("inf"))
            nearest = distance.argsort(dim=2, stable=True)[:, :, :max_neighbours]
            others = others & torch.zeros_like(distance).scatter(2, nearest, 1.0).bool()
        if dropout:
            others &= torch.rand(others.shape, device=device) >= dropout
        rows = (real.flatten().long().cumsum(0) - 1).clamp(min=0).view_as(real)
        places = real.flatten().long().argsort(descending=True, stable=True)
        return cls(rows, places[: sum(x.shape[0] for x in boxes)], others | itself)

    def by_image(self, regions: Tensor) -> Tensor:
        """Map (N, ...) to (R, B, ...). A matrix product can read that order with no copy."""
        if len(self.rows) == 1:  # One image has no padding, so nothing needs to be copied.
            return regions[:, None]
        rows = self.rows.T
        return regions.index_select(0, rows.flatten()).unflatten(0, tuple(rows.shape))

    def by_region(self, images: Tensor) -> Tensor:
        """Map (B, R, ...) to (N, ...)."""
        regions = images.flatten(0, 1)
        return regions if len(self.rows) == 1 else regions.index_select(0, self.places)


class TextualContext(nn.Module):
    """Lets each word attend to the same position of the image's other captions (Eq. 7)."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention = MultiHeadAttention(width, heads)

    def zero_output(self) -> None:
        """Set the output projection to 0, so that the module adds nothing until it has learned."""
        for parameter in self.attention.out.parameters():
            nn.init.zeros_(parameter)

    def forward(self, words: Tensor, neighbourhood: Neighbourhood) -> Tensor:
        """Map words (N, L, D), taken after causal self-attention, to (N, L, D)."""
        queries, keys, values = self._by_position(words, neighbourhood)
        attended = self._softmax(queries, keys, neighbourhood) @ values
        return self._merge(attended, neighbourhood)

    def weights(self, words: Tensor, neighbourhood: Neighbourhood) -> Tensor:
        """Return the attention between regions (B, L, R, R), averaged over the heads."""
        queries, keys, _ = self._by_position(words, neighbourhood)
        return self._softmax(queries, keys, neighbourhood).mean(2)

    def read_fixed(self, words: Tensor, fixed: Tensor, neighbourhood: Neighbourhood) -> Tensor:
        """Let K hypotheses of each region read the other regions' fixed captions, and themselves.

        A hypothesis sees neither its siblings nor its own region's fixed caption.

        Args:
            words: (N * K, L, D), a region's hypotheses side by side.
            fixed: (N, L, D), what `forward` was given for the fixed captions.

        Returns:
            (N * K, L, D)
        """
        _, keys, values = (part[:, :, None] for part in self._by_position(fixed, neighbourhood))
        length = words.shape[1]
        hypotheses = words.unflatten(0, (len(fixed), -1)).transpose(1, 2).flatten(1, 2)
        queries, own_keys, own_values = (
            part.unflatten(1, (length, -1))  # (B, L, K, heads, R, D / heads)
            for part in self._by_position(hypotheses, neighbourhood)
        )
        itself = torch.eye(keys.shape[-2], dtype=torch.bool, device=words.device)
        scores = torch.where(itself, (queries * own_keys).sum(-1, keepdim=True), queries @ keys.mT)
        hidden = ~neighbourhood.visible[:, None, None, None]
        weights = (scores / keys.shape[-1] ** 0.5).masked_fill(hidden, -float("inf")).softmax(-1)
        attended = weights.masked_fill(itself, 0) @ values
        attended = attended + weights.diagonal(dim1=-2, dim2=-1)[..., None] * own_values
        merged = self._merge(attended.flatten(1, 2), neighbourhood)
        return merged.unflatten(1, (length, -1)).transpose(1, 2).flatten(0, 1)

    def _by_position(self, words: Tensor, neighbourhood: Neighbourhood) -> tuple[Tensor, ...]:
        """Return queries, keys and values (B, L, heads, R, D / heads), as sequences of regions."""
        attention = self.attention
        parts = neighbourhood.by_image(attention.qkv(words)).split(attention.width, dim=3)
        return tuple(x.unflatten(3, (attention.heads, -1)).permute(1, 2, 3, 0, 4) for x in parts)

    @staticmethod
    def _softmax(queries: Tensor, keys: Tensor, neighbourhood: Neighbourhood) -> Tensor:
        scores = queries @ keys.transpose(3, 4) / int(keys.shape[-1]) ** 0.5
        return masked_softmax(scores, neighbourhood.visible[:, None, None])

    def _merge(self, attended: Tensor, neighbourhood: Neighbourhood) -> Tensor:
        by_region = neighbourhood.by_region(attended.permute(0, 3, 1, 2, 4))
        return self.attention.out(by_region.flatten(2))

"""Provides the Transformer's layers (ETDC, Eq. 1 to 3; Vaswani et al. 2017)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import wrap_torch_function

from ..errors import InputError


class _SlicedLinear(nn.Linear):
    """Marks a layer that is used in slices, which quantisation must leave unpacked."""


class MultiHeadAttention(nn.Module):
    """Attends with several heads, in two steps so that callers can keep keys and values.

    Between projecting and attending a tensor is (N, heads, T, D / heads).
    """

    def __init__(self, width: int, heads: int, cross: bool = False) -> None:
        """Build the projections. With `cross`, queries and keys come from different tokens."""
        super().__init__()
        if width % heads:
            raise InputError(f"A width of {width} cannot be split into {heads} attention heads.")
        self.width = width
        self.heads = heads
        self.qkv = (_SlicedLinear if cross else nn.Linear)(width, 3 * width)
        self.out = nn.Linear(width, width)
        # PyTorch's default would pass on a third of the signal, and the image is learned late.
        for projection in (self.qkv, self.out):
            nn.init.normal_(projection.weight, std=width**-0.5)

    def forward(self, tokens: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return the self-attention over tokens (N, T, D)."""
        return self.attend(*self.project(tokens), mask=mask)

    def project(self, tokens: Tensor) -> tuple[Tensor, ...]:
        """Return the queries, keys and values of tokens (N, T, D)."""
        return self._split(self.qkv(tokens))

    def queries(self, tokens: Tensor) -> Tensor:
        """Return the queries alone."""
        rows = slice(None, self.width)
        return self._split(F.linear(tokens, self.qkv.weight[rows], self.qkv.bias[rows]))[0]

    def keys_and_values(self, tokens: Tensor) -> tuple[Tensor, ...]:
        """Return the keys and values alone."""
        rows = slice(self.width, None)
        return self._split(F.linear(tokens, self.qkv.weight[rows], self.qkv.bias[rows]))

    def attend(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        *,
        mask: Tensor | None = None,
        causal: bool = False,
    ) -> Tensor:
        """Return the attended values, projected to (N, queries, D).

        Args:
            mask: broadcasts to (N, heads, queries, keys); true where a key may be read.
        """
        attended = F.scaled_dot_product_attention(queries, keys, values, mask, is_causal=causal)
        return self.out(attended.transpose(1, 2).flatten(2))

    def _split(self, projected: Tensor) -> tuple[Tensor, ...]:
        parts = projected.chunk(int(projected.shape[2]) // self.width, dim=2)
        return tuple(x.unflatten(2, (self.heads, -1)).transpose(1, 2) for x in parts)


@wrap_torch_function(lambda scores, visible: (scores, visible))
def masked_softmax(scores: Tensor, visible: Tensor) -> Tensor:
    """Return the softmax over the `visible` ones along the last axis, which has at least one."""
    return scores.masked_fill(~visible, -float("inf")).softmax(-1)


class KeyValueCache:
    """Holds the keys and values (N, heads, words, D / heads) of the words written so far."""

    def __init__(self, past: Sequence[Tensor] = ()) -> None:
        """Begin with the keys and values `past`, if any."""
        self.past = past

    def append(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Add one word's keys and values, and return those of all words."""
        if self.past:
            keys, values = torch.cat([self.past[0], keys], 2), torch.cat([self.past[1], values], 2)
        self.past = keys, values
        return keys, values


class AddAndNorm(nn.Module):
    """Computes phi(a, b) = LayerNorm(a + b), with dropout on the sublayer's output a."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.norm = nn.LayerNorm(width)

    def forward(self, update: Tensor, residual: Tensor) -> Tensor:
        return self.norm(self.dropout(update) + residual)


class FeedForward(nn.Sequential):
    """Computes PF(x) = M2 max(0, M1 x + b1) + b2."""

    def __init__(self, width: int, hidden_width: int) -> None:
        super().__init__(
            nn.Linear(width, hidden_width), nn.ReLU(inplace=True), nn.Linear(hidden_width, width)
        )


def sine_positions(length: int, width: int, device: torch.device) -> Tensor:
    """Return (length, width), with sines in the even columns and cosines in the odd ones."""
    rates = 10000.0 ** (-torch.arange(0, width, 2, device=device) / width)
    angles = torch.arange(length, device=device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)[:, :width]

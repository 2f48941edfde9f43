"""Provides the Transformer's layers (ETDC, Eq. 1 to 3; Vaswani et al. 2017)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import wrap_torch_function

from ..errors import InputError


class MultiHeadAttention(nn.Module):
    """Attends with several heads, among all tokens at once or from one more token to a cache."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        if width % heads:
            raise InputError(f"A width of {width} cannot be split into {heads} attention heads.")
        self.width = width
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        # PyTorch's default would pass on a third of the signal, and the image is learned late.
        for projection in (self.qkv, self.out):
            nn.init.normal_(projection.weight, std=width**-0.5)

    def forward(self, tokens: Tensor, mask: Tensor | None = None, causal: bool = False) -> Tensor:
        """Return the self-attention over tokens (N, T, D).

        Args:
            mask: broadcasts to (N, heads, T, T); true where a key may be read.
        """
        return self._attend(*self._by_head(self.qkv(tokens)), mask, is_causal=causal)

    def step(self, token: Tensor, cache: list[Tensor]) -> Tensor:
        """Return the causal self-attention of one more token (N, 1, D), and add it to the cache.

        Args:
            cache: the keys and the values so far, each (T, N, heads, D / heads). With the tokens on
                the first axis, adding one is a single copy.
        """
        by_head = -1, self.heads, self.width // self.heads
        query, *new = (x.reshape(1, *by_head) for x in self.qkv(token).split(self.width, dim=2))
        cache[:] = [torch.cat(pair) for pair in zip(cache, new, strict=True)]
        attended = F.scaled_dot_product_attention(*(x.permute(1, 2, 0, 3) for x in (query, *cache)))
        return self.out(attended.reshape(-1, 1, self.width))

    def _by_head(self, projected: Tensor) -> list[Tensor]:
        """Cut (N, T, some D) into parts (N, heads, T, D / heads), such as keys and values."""
        parts = projected.split(self.width, dim=2)
        return [part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts]

    def _attend(self, *parts: Any, **options: Any) -> Tensor:
        return self.out(
            F.scaled_dot_product_attention(*parts, **options).transpose(1, 2).flatten(2)
        )


class CrossAttention(MultiHeadAttention):
    """Attends to other tokens than the queries', which are prepared once for all the words."""

    def prepare(self, tokens: Tensor) -> tuple[Tensor, ...]:
        """Return all that `read` needs of the tokens (N, T, D)."""
        weight, bias = self.qkv.weight[self.width :], self.qkv.bias[self.width :]
        keys, values = self._by_head(F.linear(tokens, weight, bias))
        return self._fold_pair(keys, values) if int(tokens.shape[1]) == 2 else (keys, values)

    def read(self, words: Tensor, prepared: Sequence[Tensor], present: Tensor | None) -> Tensor:
        """Map words (N, L, D) to (N, L, D). `present` (N, T) is true on the first two at least."""
        if len(prepared) > 2:
            directions, offsets, changes, first = prepared
            return (words @ directions.transpose(1, 2) + offsets).sigmoid() @ changes + first
        mask = None if present is None else present[:, None, None]
        return self._attend(*self._by_head(F.linear(words, *self._of_queries())), *prepared, mask)

    def _of_queries(self) -> tuple[Tensor, Tensor]:
        return self.qkv.weight[: self.width], self.qkv.bias[: self.width]

    def _fold_pair(self, keys: Tensor, values: Tensor) -> tuple[Tensor, ...]:
        """Move the projections of the queries and of the output onto two tokens.

        A softmax over two scores is the sigmoid of their difference. So each head's weight of the
        second token is one dot product with a word, and the word needs no projection of its own.

        Returns:
            each head's direction (N, heads, D) and offset (N, 1, heads) for that product; what the
            second token changes in the output (N, heads, D); and the first one's output (N, 1, D).
        """
        by_head = self.heads, self.width // self.heads, -1
        key, value = ((x[:, :, 1] - x[:, :, 0]).transpose(0, 1) for x in (keys, values))
        key, (weight, bias) = key * by_head[1] ** -0.5, self._of_queries()
        return (
            (key @ weight.view(by_head)).transpose(0, 1),
            (key @ bias.view(by_head)).permute(1, 2, 0),
            (value @ self.out.weight.transpose(0, 1).reshape(by_head)).transpose(0, 1),
            self.out(values[:, :, 0].flatten(1))[:, None],
        )


@wrap_torch_function(lambda scores, visible: (scores, visible))
def masked_softmax(scores: Tensor, visible: Tensor) -> Tensor:
    """Return the softmax over the `visible` ones along the last axis, which has at least one."""
    return scores.masked_fill(~visible, -float("inf")).softmax(-1)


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


def sine_positions(length: int, width: int, device: torch.device, start: int = 0) -> Tensor:
    """Return (length - start, width), with sines in the even columns and cosines in the others."""
    rates = 10000.0 ** (-torch.arange(0, width, 2, device=device) / width)
    angles = torch.arange(start, length, device=device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)[:, :width]

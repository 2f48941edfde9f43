"""Writes operations in the forms that ONNX Runtime computes fastest.

A function returns `NotImplemented` for the arguments that it does not suit.
"""

from collections.abc import Sequence
from math import inf
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

_NEGLIGIBLE = 50  # A score so far below the best has a weight of 2e-22.
_PAGE, _LINE = 1024, 16  # floats in a page of memory, and in a line of the cache


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Always give a `MatMul`, which can be quantised, and never a `Gemm`."""
    product = rows @ weight.transpose(0, 1)
    return product if bias is None else product + bias


def spaced_linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Lengthen rows that fill whole pages by zeros. They would compete for the same cache lines."""
    if int(weight.shape[1]) % _PAGE == 0:
        rows, weight = F.pad(rows, (0, _LINE)), torch.cat([weight, 0 * weight[:, :_LINE]], dim=1)
    return linear(rows, weight, bias)


def stem(maps: Tensor, weight: Tensor, bias: Tensor | None = None, *geometry: Any, **_: Any) -> Any:
    """Stack four rows of pixels for a ResNet's first layer. The fast int8 kernel needs channels.

    A layer with no bias is left as it is, so that the exporter can still fold a norm into it.
    """
    outputs, *kernel = map(int, weight.shape)
    if kernel != [3, 7, 7] or geometry != ((2, 2), (3, 3), (1, 1), 1) or bias is None:
        return NotImplemented
    rows = torch.arange(4)[:, None] + torch.arange(0, maps.shape[2] + 4, 2)
    stacked = F.pad(maps, (0, 0, 3, 4))[:, :, rows].flatten(1, 2)
    weight = torch.cat([weight, 0 * weight[:, :, :1]], dim=2).reshape(outputs, 3, 2, 4, 7)
    weight = weight.transpose(2, 3).reshape(outputs, 12, 2, 7)
    return F.conv2d(stacked, weight, bias, stride=(1, 2), padding=(0, 3), dilation=(2, 1))


def attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **others: Any,
) -> Any:
    """Leave the keys unscaled, since a decoding step has many more of them than of queries."""
    if attn_mask is not None or is_causal or others:
        return NotImplemented
    scale = torch.tensor(int(keys.shape[-1]) ** -0.5)
    if keys.ndim == 4 and int(queries.shape[2]) == 1:
        # ONNX Runtime would move a scalar into the product, and lose its kernel for one query.
        scale = scale.repeat(int(keys.shape[1]), 1, 1)
    return (queries @ keys.transpose(-2, -1) * scale).softmax(-1) @ values


def masked_softmax(scores: Tensor, visible: Tensor) -> Tensor:
    """Give hidden scores a floor. ONNX Runtime is slow on the denormals that they would leave."""
    scores = scores + torch.where(visible, 0.0, -inf)
    return scores.maximum(scores.amax(-1, keepdim=True) - _NEGLIGIBLE).softmax(-1)


def embedding_bag(
    ids: Tensor, weight: Tensor, *, mode: str, per_sample_weights: Tensor | None, **_: Any
) -> Any:
    """Sum all bags at once. The exporter would loop over them."""
    if mode != "sum" or per_sample_weights is None or ids.ndim != 2:
        return NotImplemented
    return (per_sample_weights[:, None] @ F.embedding(ids, weight))[:, 0]


def argmax(values: Tensor, dim: int, keepdim: bool = False) -> Tensor:
    """Use `TopK`, which in ONNX Runtime is faster than `ArgMax`."""
    indices = values.topk(1, dim).indices
    return indices if keepdim else indices.select(dim, 0)


class _ReshapeEnd(torch.autograd.Function):
    """Reshapes the axes from one on. ONNX needs no nodes to find the sizes that stay."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, kept: int, *sizes: int) -> Tensor:
        return values.reshape(*values.shape[:kept], *sizes)

    @staticmethod
    def symbolic(graph: Any, values: Any, kept: int, *sizes: int) -> Any:
        shape = graph.op("Constant", value_t=torch.tensor([0] * kept + list(sizes)))
        return graph.op("Reshape", values, shape)


def unflatten(values: Tensor, dim: int, sizes: Sequence[Any]) -> Any:
    """Cut the last axis with one node, if the sizes are fixed but for one of -1."""
    if dim != values.ndim - 1 or any(map(torch.is_tensor, sizes)) or -1 not in sizes:
        return NotImplemented
    return _ReshapeEnd.apply(values, dim, *sizes)

"""Gives the exporter another way to compute what it cannot trace, or would trace to slow nodes."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from .... import layers
from . import loops, winograd
from .resampling import resample

_NEGLIGIBLE = 50  # A score so far below the best has a weight of 2e-22.
_PAGE, _LINE = 1024, 16  # floats in a page of memory, and in a line of the cache


class ExportableOperators(TorchFunctionMode):
    """Replaces some functions by equal ones, in this thread and inside the `with` block alone."""

    def __init__(self, precision: str) -> None:
        """Prepare for a file in `precision`."""
        super().__init__()
        self._replacements = _REPLACEMENTS | (_IN_FLOAT32 if precision == "float32" else {})

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if function in _LOOPS:
            with self:  # PyTorch leaves the mode for the length of a call, and the steps need it.
                return _LOOPS[function](*args, **kwargs or {})
        result = self._replacements.get(function, function)(*args, **kwargs or {})
        return function(*args, **kwargs or {}) if result is NotImplemented else result


def _tensor(data: Any, **options: Any) -> Any:
    """Keep a list of traced sizes from being recorded as constants."""
    if not isinstance(data, list | tuple) or not _has_tensor(data):
        return NotImplemented
    parts = [_tensor(x) if isinstance(x, list | tuple) else torch.as_tensor(x) for x in data]
    return torch.stack(parts).to(options.get("dtype") or parts[0].dtype)


def _has_tensor(data: Any) -> bool:
    nested = isinstance(data, list | tuple)
    return any(map(_has_tensor, data)) if nested else isinstance(data, Tensor)


def _linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Always give a `MatMul`, which can be quantised, and never a `Gemm`."""
    product = rows @ weight.transpose(0, 1)
    return product if bias is None else product + bias


def _spaced_linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Lengthen rows that fill whole pages by zeros. They would compete for the same cache lines."""
    if int(weight.shape[1]) % _PAGE == 0:
        rows, weight = F.pad(rows, (0, _LINE)), torch.cat([weight, 0 * weight[:, :_LINE]], dim=1)
    return _linear(rows, weight, bias)


def _attention(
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


def _masked_softmax(scores: Tensor, visible: Tensor) -> Tensor:
    """Give hidden scores a floor. ONNX Runtime is slow on the denormals that they would leave."""
    scores = scores + torch.where(visible, 0.0, -inf)
    return scores.maximum(scores.amax(-1, keepdim=True) - _NEGLIGIBLE).softmax(-1)


def _embedding_bag(
    ids: Tensor, weight: Tensor, *, mode: str, per_sample_weights: Tensor | None, **_: Any
) -> Any:
    """Sum all bags at once. The exporter would loop over them."""
    if mode != "sum" or per_sample_weights is None or ids.ndim != 2:
        return NotImplemented
    return (per_sample_weights[:, None] @ F.embedding(ids, weight))[:, 0]


def _interpolate(maps: Tensor, *, size: Any, mode: str, antialias: bool, **_: Any) -> Any:
    if not antialias or size is None:
        return NotImplemented
    return resample(maps, *_pair(size), mode)


def _pair(size: Any) -> tuple[Any, Any]:
    return (size[0], size[1]) if isinstance(size, Sequence) else (size, size)


def _argsort(
    values: Tensor, dim: int = -1, descending: bool = False, stable: bool = True
) -> Tensor:
    """Use `TopK`, which in ONNX is stable."""
    return values.topk(values.shape[dim], dim, largest=descending).indices


def _argmax(values: Tensor, dim: int, keepdim: bool = False) -> Tensor:
    """Use `TopK`, which in ONNX Runtime is faster than `ArgMax`."""
    indices = values.topk(1, dim).indices
    return indices if keepdim else indices.select(dim, 0)


def _cdist(first: Tensor, second: Tensor, p: float, **_: Any) -> Any:
    return (first.unsqueeze(-2) - second.unsqueeze(-3)).abs().sum(-1) if p == 1 else NotImplemented


def _eye(size: int, *, dtype: torch.dtype = torch.float32, **_: Any) -> Tensor:
    return (torch.arange(size) == torch.arange(size)[:, None]).to(dtype)


def _split(values: Tensor, sizes: Any, dim: int = 0) -> Any:
    return (values,) if isinstance(sizes, list) and len(sizes) == 1 else NotImplemented


_LOOPS: dict[Any, Callable[..., Any]] = {
    layers.while_loop: loops.while_loop,
    layers.map_chunks: loops.map_chunks,
}
# A replacement returns `NotImplemented` for the arguments that need none.
_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    torch.tensor: _tensor,
    Tensor.new_tensor: lambda like, data: _tensor(data, dtype=like.dtype),
    Tensor.argsort: _argsort,
    Tensor.split: _split,
    Tensor.argmax: _argmax,
    torch.cdist: _cdist,
    torch.eye: _eye,
    layers.masked_softmax: _masked_softmax,
    F.linear: _linear,
    F.scaled_dot_product_attention: _attention,
    F.embedding_bag: _embedding_bag,
    F.interpolate: _interpolate,
    F.adaptive_avg_pool2d: lambda maps, size: resample(maps, *_pair(size), "area"),
}
# These would keep a layer from being rounded to int8, or gain nothing there.
_IN_FLOAT32: dict[Any, Callable[..., Any]] = {F.linear: _spaced_linear, F.conv2d: winograd.conv2d}

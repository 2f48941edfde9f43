"""Gives the exporter another way to compute what it cannot trace, or would trace to slow nodes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from .... import layers
from . import fast_forms, loops, suppression, winograd
from .resampling import resample


class ExportableOperators(TorchFunctionMode):
    """Replaces some functions by equal ones, in this thread and inside the `with` block alone."""

    def __init__(self, precision: str) -> None:
        """Prepare for a file in `precision`."""
        super().__init__()
        self._replacements = _REPLACEMENTS | _BY_PRECISION[precision]

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = NotImplemented
        if function in self._replacements:
            with self:  # PyTorch leaves the mode for the length of a call.
                result = self._replacements[function](*args, **kwargs or {})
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


def _cdist(first: Tensor, second: Tensor, p: float, **_: Any) -> Any:
    return (first.unsqueeze(-2) - second.unsqueeze(-3)).abs().sum(-1) if p == 1 else NotImplemented


def _eye(size: int, *, dtype: torch.dtype = torch.float32, **_: Any) -> Tensor:
    return (torch.arange(size) == torch.arange(size)[:, None]).to(dtype)


def _split(values: Tensor, sizes: Any, dim: int = 0) -> Any:
    return (values,) if isinstance(sizes, list) and len(sizes) == 1 else NotImplemented


# A replacement returns `NotImplemented` for the arguments that need none.
_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    torch.tensor: _tensor,
    Tensor.new_tensor: lambda like, data: _tensor(data, dtype=like.dtype),
    Tensor.argsort: _argsort,
    Tensor.split: _split,
    Tensor.unflatten: fast_forms.unflatten,
    Tensor.argmax: fast_forms.argmax,
    torch.cdist: _cdist,
    torch.eye: _eye,
    layers.while_loop: loops.while_loop,
    layers.map_chunks: loops.map_chunks,
    layers.limited_nms: suppression.limited_nms,
    layers.best_scores: suppression.best_scores,
    layers.masked_softmax: fast_forms.masked_softmax,
    F.linear: fast_forms.linear,
    F.scaled_dot_product_attention: fast_forms.attention,
    F.embedding_bag: fast_forms.embedding_bag,
    F.interpolate: _interpolate,
    F.adaptive_avg_pool2d: lambda maps, size: resample(maps, *_pair(size), "area"),
}
_BY_PRECISION: dict[str, dict[Any, Callable[..., Any]]] = {
    # These would keep a layer from being rounded to int8, or gain nothing there.
    "float32": {F.linear: fast_forms.spaced_linear, F.conv2d: winograd.conv2d},
    "int8": {F.conv2d: fast_forms.stem},
}

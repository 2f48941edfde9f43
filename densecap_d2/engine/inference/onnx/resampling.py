"""Resizes as Pillow and PyTorch do, by operators that every ONNX runtime computes alike.

ONNX's own antialiased `Resize` differs from runtime to runtime, and it has no adaptive pooling.
"""

from typing import Any

import torch
from torch import Tensor

from ....layers import while_loop

Size = Any  # An int, or while tracing a tensor that PyTorch takes in its place.

_RADII = {"bilinear": 1, "bicubic": 2}
_ONE = 2**22  # Pillow computes in fixed point.


def resize_pixels(image: Tensor, height: Size, width: Size) -> Tensor:
    """Resize uint8 (height, width, 3) as Pillow's bilinear filter does, if its size is another."""

    def differs(pixels: Tensor) -> Tensor:
        return torch.as_tensor(pixels.shape[0] != height) | (pixels.shape[1] != width)

    def resize(pixels: Tensor) -> list[Tensor]:
        by_column = _resize_first_axis(pixels.permute(1, 2, 0), width)
        return [_resize_first_axis(by_column.permute(2, 0, 1), height)]

    # The tracer records no `if`, so this is a loop of at most one step.
    return while_loop(differs, resize, [image], 1)[0]


def _resize_first_axis(pixels: Tensor, size: Size) -> Tensor:
    cells, weights = _taps(pixels.shape[0], size, "bilinear")
    sums = (weights * _ONE + 0.5).int()[:, None] @ pixels.flatten(1)[cells].int()
    return (sums.double() / _ONE + 0.5).byte().reshape(size, pixels.shape[1], pixels.shape[2])


def resample(maps: Tensor, height: Size, width: Size, mode: str) -> Tensor:
    """Resize maps (..., height, width), by an antialiased filter or by "area"."""
    down, across = _matrix(maps.shape[-2], height, mode), _matrix(maps.shape[-1], width, mode)
    return down @ (maps @ across.transpose(0, 1))


def _matrix(old: Size, new: Size, mode: str) -> Tensor:
    """Return the share of each old cell in each new one, as (new, old)."""
    if mode == "area":
        source, target = torch.arange(old), torch.arange(new)[:, None]
        inside = ((source + 1) * new > target * old) & (source * new < (target + 1) * old)
        return inside.float() / inside.float().sum(1, keepdim=True)
    cells, weights = _taps(old, new, mode)
    return torch.zeros(cells.shape[0], old).scatter_add(1, cells, weights.float())


def _taps(old: Size, new: Size, mode: str) -> tuple[Tensor, Tensor]:
    """Return the old cells that each new cell reads, and their weights, both as (new, taps)."""
    # The exporter would compute in float32 on tensors that have no axis.
    scale = torch.as_tensor(old)[None].double() / torch.as_tensor(new)[None].double()
    stretch = torch.where(scale > 1, scale, torch.ones_like(scale))
    radius = _RADII[mode] * stretch
    centres = (torch.arange(new).double()[:, None] + 0.5) * scale
    cells = (centres - radius + 0.5).long()
    count: Size = (2 * radius).float().ceil().long()[0]
    cells = cells + torch.arange(count)
    x = ((cells.double() + 0.5 - centres) / stretch).abs()
    if mode == "bilinear":
        weights = (1 - x) * (x < 1)
    else:
        near, far = (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2
        weights = torch.where(x < 1, near, far * (x < 2))
    inside = (cells >= 0) & (cells < old)
    return cells * inside, weights * inside / (weights * inside).sum(1, keepdim=True)

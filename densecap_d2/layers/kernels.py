"""Computes by a faster route on a CPU than PyTorch's own choice."""

from typing import Any

import detectron2.layers
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.grad import conv2d_input

from .process import give_signals_a_stack, keep_freed_memory

_MANY_CHANNELS = 64  # below this, copying the patches costs more than it saves
_VECTOR = 16  # channels in an AVX-512 register


def convolve(conv: nn.Conv2d, maps: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Convolve as `conv` does, with these weights."""
    layout = conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups
    if (
        layout == ((3, 3), (1, 1), (1, 1), (1, 1), 1)
        and conv.in_channels >= _MANY_CHANNELS
        and weight.requires_grad
        and _suits_onednn(maps)
    ):
        return _Conv3x3.apply(maps, weight, bias)
    if conv.kernel_size == (1, 1) and conv.padding == (0, 0) and conv.in_channels < _VECTOR:
        # Given the stride and channels-last maps, oneDNN's backward pass overruns its buffer.
        kept = maps[:, :, :: conv.stride[0], :: conv.stride[1]]
        return F.conv2d(kept, weight, bias, groups=conv.groups)
    return F.conv2d(maps, weight, bias, conv.stride, conv.padding, conv.dilation, conv.groups)


class Conv2d(nn.Conv2d):
    """Is `nn.Conv2d` on the kernels of `convolve`."""

    def forward(self, maps: Tensor) -> Tensor:
        return convolve(self, maps, self.weight, self.bias)


class _Conv3x3(torch.autograd.Function):
    """Computes the weights' gradient as one matrix product, in half the time of oneDNN's."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(maps, weight)
        return F.conv2d(maps, weight, bias, padding=1)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None]:
        maps, weight = ctx.saved_tensors
        for_maps, _, for_bias = ctx.needs_input_grad
        total = weight.new_zeros(len(weight), weight[0].numel())
        for image, gradient in zip(maps, upstream, strict=True):
            padded = F.pad(image.permute(1, 2, 0), (0, 0, 1, 1, 1, 1))
            patches = padded.unfold(0, 3, 1).unfold(1, 3, 1).permute(0, 1, 3, 4, 2)
            total.addmm_(gradient.flatten(1), patches.reshape(-1, total.shape[1]))
        return (
            conv2d_input(maps.shape, weight, upstream, padding=1) if for_maps else None,
            total.view(len(weight), 3, 3, -1).permute(0, 3, 1, 2),
            upstream.sum((0, 2, 3)) if for_bias else None,
        )


def _suits_onednn(values: Tensor) -> bool:
    return (
        values.is_cpu
        and values.dtype == torch.float32
        and values.numel() > 0
        and not torch.is_autocast_enabled("cpu")
        and torch.backends.mkldnn.is_available()
        and bool(torch.backends.mkldnn.enabled)
    )


class FoldedConv2d(detectron2.layers.Conv2d):
    """Is detectron2's convolution, with a frozen norm folded into its weights at no cost."""

    def forward(self, maps: Tensor) -> Tensor:
        norm, weight, bias = self.norm, self.weight, self.bias
        cells = maps.numel() // (self.in_channels * self.stride[0] * self.stride[1])
        frozen = isinstance(norm, detectron2.layers.FrozenBatchNorm2d)
        # Scaling the weights takes longer than scaling a small map.
        if frozen and bias is None and cells >= weight[0].numel():
            scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
            weight = weight * scale[:, None, None, None]
            bias = norm.bias - norm.running_mean * scale
            norm = None
        maps = convolve(self, maps, weight, bias)
        maps = maps if norm is None else norm(maps)
        return maps if self.activation is None else self.activation(maps)


def tune_for_cpu(model: nn.Module) -> None:
    """Switch a model's detectron2 convolutions to our kernels, and prepare the process for them.

    Only the layers' classes change. Their tensors, names and hooks stay, so the model can still be
    trained, saved and moved to a GPU. `CaptionPredictor` and `CaptionTrainer` take this step.
    """
    for module in model.modules():
        if type(module) is detectron2.layers.Conv2d:
            module.__class__ = FoldedConv2d
    keep_freed_memory()
    give_signals_a_stack()

"""Computes by a faster route on a CPU than PyTorch's own choice."""

from itertools import pairwise
from weakref import WeakKeyDictionary

import detectron2.layers
import torch
from detectron2.modeling import ResNet
from detectron2.modeling.backbone.resnet import BottleneckBlock
from torch import Tensor, nn
from torch.backends import mkldnn
from torch.nn import functional as F

from ..process import tune_process

_VECTOR = 16  # channels in an AVX-512 register
_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
_ROWS = 256  # oneDNN packs weights for about so many rows, which are a photograph's patches.
# Packed tensors cannot be copied or pickled, so they are kept outside their layers.
_PACKED = WeakKeyDictionary[nn.Module, tuple[tuple[int, int], Tensor]]()


class FoldedConv2d(detectron2.layers.Conv2d):
    """Is detectron2's convolution, with a frozen norm folded into its weights at no cost."""

    def forward(self, maps: Tensor) -> Tensor:
        norm, weight, bias, stride = self.norm, self.weight, self.bias, self.stride
        cells = maps.numel() // (self.in_channels * stride[0] * stride[1])
        frozen = isinstance(norm, detectron2.layers.FrozenBatchNorm2d)
        # Scaling the weights takes longer than scaling a small map. An export does it once.
        if frozen and bias is None and (torch.jit.is_tracing() or cells >= weight[0].numel()):
            scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
            weight = weight * scale[:, None, None, None]
            bias = norm.bias - norm.running_mean * scale
            norm = None
        if self.kernel_size == (1, 1) and self.padding == (0, 0) and self.in_channels < _VECTOR:
            # Given the stride and channels-last maps, oneDNN's backward pass overruns its buffer.
            maps, stride = maps[:, :, :: stride[0], :: stride[1]], (1, 1)
        maps = F.conv2d(maps, weight, bias, stride, self.padding, self.dilation, self.groups)
        maps = maps if norm is None else norm(maps)
        return maps if self.activation is None else self.activation(maps)


class FrozenLinear(nn.Linear):
    """Multiplies by oneDNN on a CPU with AVX-512. PyTorch's choice, MKL, is slower on AMD's.

    It keeps a packed copy of its weights. With plain ones, oneDNN would take the kernel that a
    signal corrupts (see `process.py`).
    """

    def forward(self, rows: Tensor) -> Tensor:
        if (
            torch.jit.is_tracing()
            or torch.compiler.is_compiling()
            or torch.is_grad_enabled()
            or torch.is_autocast_enabled("cpu")
            or not (_HAS_AVX512 and mkldnn.is_available() and mkldnn.enabled)
            or not (rows.is_cpu and rows.dtype == torch.float32)
            or self.weight.is_inference()  # It would not count its changes.
        ):
            return super().forward(rows)
        version = self.weight.data_ptr(), self.weight._version
        if self not in _PACKED or _PACKED[self][0] != version:
            _PACKED[self] = version, torch.ops.mkldnn._reorder_linear_weight(self.weight, _ROWS)
        result: Tensor = torch.ops.mkldnn._linear_pointwise(
            rows, _PACKED[self][1], self.bias, "none", [], ""
        )
        return result


def use_frozen_linear(network: nn.Module) -> None:
    """Switch a frozen network's linear layers to `FrozenLinear`. Only their classes change."""
    for module in network.modules():
        if type(module) is nn.Linear:
            module.__class__ = FrozenLinear


def skip_unread_cells(resnet: ResNet) -> None:
    """Have each stage end by computing only the cells that the next stage reads.

    A stage that begins with strided 1 x 1 convolutions reads a quarter of the map before it. So
    its stride can move into the block before, and the outputs stay the same.
    """
    stages = pairwise(zip(resnet.stage_names, resnet.stages, strict=True))
    for (name, (*_, last)), (_, (first, *_)) in stages:
        if (
            name not in resnet.output_shape()
            and type(last) is type(first) is BottleneckBlock
            and isinstance(last.conv2.norm, detectron2.layers.FrozenBatchNorm2d)
            and (last.shortcut, last.stride, first.conv1.stride) == (None, 1, (2, 2))
        ):
            last.conv2.stride, last.shortcut = (2, 2), nn.MaxPool2d(1, stride=2)
            first.conv1.stride = first.shortcut.stride = (1, 1)


def use_folded_convolutions(model: nn.Module) -> None:
    """Switch a model's detectron2 convolutions to `FoldedConv2d`. Only their classes change."""
    for module in model.modules():
        if type(module) is detectron2.layers.Conv2d:
            module.__class__ = FoldedConv2d


def tune_for_cpu(model: nn.Module) -> None:
    """Switch a model's detectron2 convolutions to `FoldedConv2d`, and prepare the process.

    Only the layers' classes change. Their tensors, names and hooks stay, so the model can still be
    trained, saved and moved to a GPU. The commands and `CaptionTrainer` take this step.
    """
    use_folded_convolutions(model)
    tune_process()

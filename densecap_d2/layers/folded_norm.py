"""A frozen norm is a scale and a shift, which its convolution can apply at no cost."""

from detectron2.layers import Conv2d, FrozenBatchNorm2d
from torch import Tensor, nn

from .kernels import Linear, convolve


class _FoldedConv(Conv2d):
    def forward(self, maps: Tensor) -> Tensor:
        norm, weight, bias = self.norm, self.weight, self.bias
        cells = maps.numel() // (self.in_channels * self.stride[0] * self.stride[1])
        # Scaling the weights takes longer than scaling a small map.
        if isinstance(norm, FrozenBatchNorm2d) and bias is None and cells >= weight[0].numel():
            scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
            weight = weight * scale[:, None, None, None]
            bias = norm.bias - norm.running_mean * scale
            norm = None
        maps = convolve(self, maps, weight, bias)
        maps = maps if norm is None else norm(maps)
        return maps if self.activation is None else self.activation(maps)


def speed_up_layers(network: nn.Module) -> None:
    """Give a library's layers our kernels, and fold frozen norms into detectron2's convolutions.

    The tensors and their names stay as they are, so it can still be trained and saved.
    """
    for module in network.modules():
        if type(module) is Conv2d:
            module.__class__ = _FoldedConv
        elif type(module) is nn.Linear:
            module.__class__ = Linear

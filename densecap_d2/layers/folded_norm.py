"""A frozen norm is a scale and a shift, which its convolution can apply at no cost."""

from detectron2.layers import Conv2d, FrozenBatchNorm2d
from torch import Tensor, nn


class _FoldedConv(Conv2d):
    def forward(self, maps: Tensor) -> Tensor:
        norm = self.norm
        cells = maps.numel() // (self.in_channels * self.stride[0] * self.stride[1])
        # Scaling the weights takes longer than scaling a small map.
        if not isinstance(norm, FrozenBatchNorm2d) or cells < self.weight[0].numel():
            return super().forward(maps)
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        shift = norm.bias - norm.running_mean * scale
        return self._conv_forward(maps, self.weight * scale[:, None, None, None], shift)


def fold_frozen_norms(network: nn.Module) -> None:
    """The tensors and their names stay as they are, so it can still be trained and saved."""
    for module in network.modules():
        if type(module) is Conv2d and module.bias is None and module.activation is None:
            module.__class__ = _FoldedConv

"""What the backbones that build on a trunk have in common."""

from collections.abc import Sequence

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn

from ...errors import InputError
from .frozen import FrozenTrunk

ImageSizes = Sequence[tuple[int, int]]


def build_trunk(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    options = cfg.MODEL.TRUNK
    if options.CACHE and not options.FROZEN:
        raise InputError("MODEL.TRUNK.CACHE needs MODEL.TRUNK.FROZEN: learned features change.")
    trunk = BACKBONE_REGISTRY.get(options.NAME)(cfg, input_shape)
    trunk = trunk.to(memory_format=torch.channels_last)
    return FrozenTrunk(trunk) if options.FROZEN else trunk


class BackboneOnTrunk(Backbone):
    """Its `forward` also takes the images' sizes, to keep padding out; they may be left away."""

    def __init__(self, trunk: Backbone) -> None:
        super().__init__()
        self.trunk = trunk

    @property
    def size_divisibility(self) -> int:
        return int(self.trunk.size_divisibility)

    def run_trunk(self, images: Tensor, image_sizes: ImageSizes | None) -> dict[str, Tensor]:
        images = images.contiguous(memory_format=torch.channels_last)
        if isinstance(self.trunk, FrozenTrunk):
            return dict(self.trunk(images, image_sizes))
        return dict(self.trunk(images))


def inside_images(maps: Tensor, stride: int, image_sizes: ImageSizes | None) -> Tensor:
    """(B, 1, height, width): true on the cells of `maps` that are not all padding."""
    count, _, height, width = maps.shape
    if image_sizes is None:
        return maps.new_ones(count, 1, height, width, dtype=torch.bool)
    sizes = torch.tensor(image_sizes, device=maps.device)
    rows = torch.arange(height, device=maps.device) * stride < sizes[:, :1]
    columns = torch.arange(width, device=maps.device) * stride < sizes[:, 1:]
    return (rows[:, :, None] & columns[:, None])[:, None]


def mean_inside(maps: Tensor, inside: Tensor) -> Tensor:
    """(B, channels): each image's average over its own cells."""
    return (maps * inside).sum((2, 3), dtype=torch.float32) / inside.sum((2, 3))


class ChannelNorm(nn.LayerNorm):
    """Normalises each cell alone, so neither padding nor the batch enters its statistics."""

    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(maps.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)

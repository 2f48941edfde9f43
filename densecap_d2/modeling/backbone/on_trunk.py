"""What the backbones that build on a trunk have in common."""

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor

from ...errors import InputError
from ...layers import ImageSizes
from .frozen import FrozenTrunk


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

"""How does an image become feature maps?"""

from .acn import ACNBackbone
from .frozen import FrozenTrunk
from .fused import FusedBackbone
from .on_trunk import BackboneOnTrunk
from .small_resnet import build_small_resnet_backbone
from .timm_trunk import TimmTrunk

__all__ = [
    "ACNBackbone",
    "BackboneOnTrunk",
    "FrozenTrunk",
    "FusedBackbone",
    "TimmTrunk",
    "build_small_resnet_backbone",
]

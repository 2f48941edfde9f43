"""How does an image become feature maps?"""

from .acn import ACNBackbone
from .fused import FusedBackbone
from .pretrained import PretrainedPart
from .small_resnet import build_small_resnet_backbone, small_resnet
from .timm_trunk import TimmTrunk
from .trunk import BackboneOnTrunk, FeatureShapes, FrozenTrunk

__all__ = [
    "ACNBackbone",
    "BackboneOnTrunk",
    "FeatureShapes",
    "FrozenTrunk",
    "FusedBackbone",
    "PretrainedPart",
    "TimmTrunk",
    "build_small_resnet_backbone",
    "small_resnet",
]

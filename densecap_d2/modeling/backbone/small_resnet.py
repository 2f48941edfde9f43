"""Builds detectron2's ResNet with one basic block a stage, narrow enough to train on a CPU."""

from collections.abc import Sequence
from itertools import pairwise

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone, ResNet
from detectron2.modeling.backbone.resnet import BasicBlock, BasicStem

from ...errors import InputError
from ...layers.kernels import FoldedConv2d


def small_resnet(
    *, widths: Sequence[int], out_features: Sequence[str], norm: str = "BN", in_channels: int = 3
) -> Backbone:
    """Return a ResNet whose stem and four stages have `widths` channels."""
    # detectron2's block gives its shortcut a stride only where the width changes.
    if len(widths) != 5 or any(a == b for a, b in pairwise(widths[1:])):
        raise InputError("MODEL.SMALL_RESNET_WIDTHS takes five widths; each stage needs a new one.")
    blocks = [
        BasicBlock(widths[index], width, stride=2 if index else 1, norm=norm)
        for index, width in enumerate(widths[1:])
    ]
    for block in blocks[1:]:
        # PyTorch's own kernel crashes on a narrow strided shortcut, so this is not left to tuning.
        plain = block.shortcut
        sizes = plain.in_channels, plain.out_channels, 1, plain.stride
        block.shortcut = FoldedConv2d(*sizes, bias=False, norm=plain.norm, device="meta")
        block.shortcut.weight = plain.weight
    stem = BasicStem(in_channels, widths[0], norm=norm)
    return ResNet(stem, [[block] for block in blocks], out_features=list(out_features))


@BACKBONE_REGISTRY.register()
def build_small_resnet_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    """Return the `small_resnet` of `MODEL.SMALL_RESNET_WIDTHS` and `MODEL.RESNETS`."""
    return small_resnet(
        widths=cfg.MODEL.SMALL_RESNET_WIDTHS,
        out_features=cfg.MODEL.RESNETS.OUT_FEATURES,
        norm=cfg.MODEL.RESNETS.NORM,
        in_channels=input_shape.channels,
    )

from itertools import pairwise

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone, ResNet
from detectron2.modeling.backbone.resnet import BasicBlock, BasicStem

from ...errors import InputError
from ...layers import speed_up_layers


@BACKBONE_REGISTRY.register()
def build_small_resnet_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    """detectron2's ResNet with one basic block a stage, narrow enough to train on a CPU."""
    widths, norm = cfg.MODEL.SMALL_RESNET_WIDTHS, cfg.MODEL.RESNETS.NORM
    # detectron2's block gives its shortcut a stride only where the width changes.
    if len(widths) != 5 or any(a == b for a, b in pairwise(widths[1:])):
        raise InputError("MODEL.SMALL_RESNET_WIDTHS takes five widths; each stage needs a new one.")
    stages = [
        [BasicBlock(widths[index], width, stride=2 if index else 1, norm=norm)]
        for index, width in enumerate(widths[1:])
    ]
    stem = BasicStem(input_shape.channels, widths[0], norm=norm)
    network = ResNet(stem, stages, out_features=cfg.MODEL.RESNETS.OUT_FEATURES)
    speed_up_layers(network)  # under any meta-architecture: PyTorch's own crash on narrow shortcuts
    return network

"""Makes one narrow map of a trunk's wide ones, since pooling costs by the width."""

from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn
from torch.nn import functional as F

from ...layers import ChannelNorm, ImageSizes, inside_images
from .trunk import BackboneOnTrunk, build_trunk


class FusedBackbone(BackboneOnTrunk):
    """Sums the trunk's projected maps at their finest stride, into the feature "fused"."""

    @configurable
    def __init__(
        self, *, trunk: Backbone, width: int, num_convs: int, keep_last: bool = False
    ) -> None:
        """Build the layers. With `keep_last`, the trunk's last map is an output too."""
        super().__init__(trunk)
        shapes = trunk.output_shape()
        self._strides = {name: shape.stride for name, shape in shapes.items()}
        self.laterals = nn.ModuleDict(
            {
                name: nn.Sequential(nn.Conv2d(shape.channels, width, 1), ChannelNorm(width))
                for name, shape in shapes.items()
            }
        )
        self.convs = nn.ModuleList(
            nn.Sequential(nn.Conv2d(width, width, 3, padding=1), ChannelNorm(width), nn.ReLU())
            for _ in range(num_convs)
        )
        self._out_features = ["fused"]
        self._out_feature_channels = {"fused": width}
        self._out_feature_strides = {"fused": min(self._strides.values())}
        self._kept = list(shapes)[-1:] if keep_last else []
        for name in self._kept:
            self._out_features.insert(0, name)
            self._out_feature_channels[name] = shapes[name].channels
            self._out_feature_strides[name] = shapes[name].stride

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        return {
            "trunk": build_trunk(cfg, input_shape),
            "width": cfg.MODEL.FUSION.WIDTH,
            "num_convs": cfg.MODEL.FUSION.NUM_CONVS,
            "keep_last": cfg.MODEL.PHRASE_MEMORY.ENABLED,
        }

    def forward(self, images: Tensor, image_sizes: ImageSizes | None = None) -> dict[str, Tensor]:
        """Map (B, 3, height, width) to {"fused": (B, width, height / stride, width / stride)}."""
        maps = self.run_trunk(images, image_sizes)
        stride = self._out_feature_strides["fused"]
        levels = {name: lateral(maps[name]) for name, lateral in self.laterals.items()}
        finest = levels[min(self._strides, key=self._strides.__getitem__)]
        height, width = finest.shape[2:]
        projected = []
        for name, level in levels.items():
            if (factor := self._strides[name] // stride) > 1:
                # By the strides' ratio and not to a size, so that cells stay over their pixels.
                level = F.interpolate(level, scale_factor=factor)[:, :, :height, :width]
            projected.append(level)
        inside = inside_images(finest, stride, image_sizes)
        fused = sum(projected[1:], projected[0]) * (inside / len(projected) ** 0.5)
        for conv in self.convs:
            fused = fused + conv(fused) * inside
        return {name: maps[name] for name in self._kept} | {"fused": fused}


@BACKBONE_REGISTRY.register()
def build_fused_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    """Return the `FusedBackbone` of `MODEL.FUSION` and `MODEL.TRUNK`."""
    return FusedBackbone(cfg, input_shape)

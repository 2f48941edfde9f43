"""Implements the visual encoder of the Attentive Contextual Network (section III-B.1, Fig. 2)."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn
from torch.nn import functional as F

from ...layers import (
    ChannelNorm,
    ConvBlock,
    CrissCrossAttention,
    DeformableConv,
    DilatedContext,
    ImageSizes,
    inside_images,
)
from .trunk import BackboneOnTrunk, build_trunk

_SEMANTIC_STRIDE = 32
_FIRST_GAIN = 0.3  # of the fusion beside a shortcut, so that its noise does not drown the trunk


class SpatialPath(nn.Module):
    """Applies a 1 x 1 and then, if `deformable`, two deformable 3 x 3 and another 1 x 1."""

    def __init__(self, in_channels: int, *, width: int, deformable: bool, shortcuts: bool) -> None:
        super().__init__()
        self.shortcuts = shortcuts
        convs = [nn.Conv2d(in_channels, width, 1)]
        if deformable:
            convs += [DeformableConv(width, width) for _ in range(2)]
            convs += [nn.Conv2d(width, width, 1)]
        self.blocks = nn.ModuleList(map(ConvBlock, convs))
        self.out_channels = width

    def forward(self, maps: Tensor, inside: Tensor) -> Tensor:
        first, *others = self.blocks
        maps = first(maps, inside)
        for block in others:
            maps = block(maps, inside) + maps if self.shortcuts else block(maps, inside)
        return maps


class SemanticPath(nn.Module):
    """Applies the contextual network, narrows it to `width`, and repeats criss-cross attention."""

    def __init__(
        self, in_channels: int, *, context: DilatedContext | None, width: int, passes: int
    ) -> None:
        super().__init__()
        self.context = context
        self.narrow = ConvBlock(
            nn.Conv2d(in_channels if context is None else context.out_channels, width, 1)
        )
        self.attention = CrissCrossAttention(width) if passes else None
        self.passes = passes
        self.out_channels = width

    def forward(self, maps: Tensor, inside: Tensor) -> Tensor:
        if self.context is not None:
            maps = self.context(maps, inside)
        maps = self.narrow(maps, inside)
        if self.attention is not None:
            for _ in range(self.passes):
                maps = self.attention(maps, inside)
        return maps


class ACNBackbone(BackboneOnTrunk):
    """Fuses a spatial and a semantic path into the feature "fused", at the trunk's finest stride.

    The spatial path reads the trunk's finest maps, and the semantic path its last: Conv3 and Conv5
    of a ResNet. A ViT has one stride, so its last map is averaged down to a stride of about 32.
    """

    @configurable
    def __init__(
        self,
        *,
        trunk: Backbone,
        spatial: SpatialPath | None,
        semantic: SemanticPath,
        width: int,
        shortcut: bool = True,
        coarse_shortcut: bool = True,
    ) -> None:
        """Join the two paths.

        Args:
            spatial: None for no fusion. The feature is then the semantic path's, at its stride.
            shortcut: add the fusion to a projection of the trunk's finest maps.
            coarse_shortcut: add it to a projection of the map that the semantic path reads.
        """
        super().__init__(trunk)
        shapes = trunk.output_shape()
        self._finest, self._last = _inputs(shapes)
        self._fine_stride = shapes[self._finest[0]].stride
        self._last_stride = shapes[self._last].stride
        self._pooling = max(_SEMANTIC_STRIDE // self._last_stride, 1)
        self._coarse_stride = self._last_stride * self._pooling
        self.spatial = spatial
        self.semantic = semantic
        self.shortcut: nn.Module | None = None
        self.coarse_shortcut: nn.Module | None = None
        self._out_features = ["fused"]
        if spatial is None:
            self._out_feature_channels = {"fused": semantic.out_channels}
            self._out_feature_strides = {"fused": self._coarse_stride}
        else:
            joined = spatial.out_channels + semantic.out_channels
            self.fusion = ConvBlock(nn.Conv2d(joined, width, 3, padding=1))
            if shortcut:
                self.shortcut = _projection(
                    sum(shapes[name].channels for name in self._finest), width
                )
            if coarse_shortcut:
                self.coarse_shortcut = _projection(shapes[self._last].channels, width)
            if shortcut or coarse_shortcut:
                nn.init.constant_(self.fusion.norm.weight, _FIRST_GAIN)
            self._out_feature_channels = {"fused": width}
            self._out_feature_strides = {"fused": self._fine_stride}
            self.register_load_state_dict_pre_hook(_drop_shortcuts_never_trained)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        acn, trunk = cfg.MODEL.ACN, build_trunk(cfg, input_shape)
        shapes = trunk.output_shape()
        finest, last = _inputs(shapes)
        spatial = context = None
        if acn.FUSION.ENABLED:
            spatial = SpatialPath(
                sum(shapes[name].channels for name in finest),
                width=acn.DEFORMABLE.WIDTH,
                deformable=acn.DEFORMABLE.ENABLED,
                shortcuts=acn.DEFORMABLE.SHORTCUTS,
            )
        channels = shapes[last].channels
        if acn.CONTEXT.ENABLED:
            context = DilatedContext(channels, acn.CONTEXT.WIDTH, acn.CONTEXT.DILATIONS)
        passes = acn.CRISS_CROSS.PASSES if acn.CRISS_CROSS.ENABLED else 0
        semantic = SemanticPath(
            channels, context=context, width=acn.CRISS_CROSS.WIDTH, passes=passes
        )
        return {
            "trunk": trunk,
            "spatial": spatial,
            "semantic": semantic,
            "width": acn.FUSION.WIDTH,
            "shortcut": acn.FUSION.SHORTCUT,
            "coarse_shortcut": acn.FUSION.COARSE_SHORTCUT,
        }

    def forward(self, images: Tensor, image_sizes: ImageSizes | None = None) -> dict[str, Tensor]:
        """Map (B, 3, height, width) to {"fused": (B, width, height / stride, width / stride)}."""
        maps = self.run_trunk(images, image_sizes)
        coarse = maps[self._last]
        if self._pooling > 1:
            inside = inside_images(coarse, self._last_stride, image_sizes)
            coarse = _without_padding(F.avg_pool2d, coarse, inside, self._pooling, ceil_mode=True)
        coarse_inside = inside_images(coarse, self._coarse_stride, image_sizes)
        semantic = self.semantic(coarse, coarse_inside)
        if self.spatial is None:
            return {"fused": semantic}

        fine = torch.cat([maps[name] for name in self._finest], dim=1)
        inside = inside_images(fine, self._fine_stride, image_sizes)
        # By the strides' ratio and not to a size, so that cells stay over their pixels.
        factor = self._coarse_stride // self._fine_stride
        semantic = _without_padding(
            F.interpolate, semantic, coarse_inside, scale_factor=factor, mode="bilinear"
        )
        semantic = semantic[:, :, : fine.shape[2], : fine.shape[3]] * inside
        joined = torch.cat([self.spatial(fine, inside), semantic], dim=1)
        fused = self.fusion(joined, inside)
        shortcuts = [] if self.shortcut is None else [self.shortcut(fine)]
        if self.coarse_shortcut is not None:
            enlarged = F.interpolate(self.coarse_shortcut(coarse), scale_factor=factor)
            shortcuts.append(enlarged[:, :, : fine.shape[2], : fine.shape[3]])
        for shortcut in shortcuts:
            fused = fused + shortcut * inside / len(shortcuts) ** 0.5
        return {"fused": fused}


def _drop_shortcuts_never_trained(
    backbone: ACNBackbone, tensors: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    """Fit the backbone to a checkpoint of 0.1.0, whose config has no key to turn these off."""
    parts = {key.removeprefix(prefix).split(".")[0] for key in tensors if key.startswith(prefix)}
    if "fusion" in parts and parts.isdisjoint(["shortcut", "coarse_shortcut"]):
        backbone.shortcut = backbone.coarse_shortcut = None


def _projection(in_channels: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(in_channels, width, 1), ChannelNorm(width))


def _inputs(shapes: dict[str, ShapeSpec]) -> tuple[Sequence[str], str]:
    """Return the names of the trunk's finest maps, and of its last."""
    names = sorted(shapes, key=lambda name: shapes[name].stride)
    return [name for name in names if shapes[name].stride == shapes[names[0]].stride], names[-1]


def _without_padding(
    average: Any, maps: Tensor, inside: Tensor, *args: Any, **kwargs: Any
) -> Tensor:
    """Resample `maps` by a weighted `average` of its cells, in which padding has no weight."""
    weight = average(inside.to(maps.dtype), *args, **kwargs)
    return average(maps * inside, *args, **kwargs) / weight.clamp(min=1e-3)


@BACKBONE_REGISTRY.register()
def build_acn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    """Return the `ACNBackbone` of `MODEL.ACN` and `MODEL.TRUNK`."""
    return ACNBackbone(cfg, input_shape)

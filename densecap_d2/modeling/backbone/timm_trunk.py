"""Turns timm's models into detectron2 backbones."""

import logging
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn

from ...errors import InputError
from ...storage.weights_file import Weights
from .hub_weights import create_timm_model, read_hub_weights, unusable_weights
from .pretrained import PretrainedPart

logger = logging.getLogger(__name__)

# These families take images of one size only, unless they are built with this option.
_FREE_SIZE = {"deit": {"dynamic_img_size": True}, "swin": {"strict_img_size": False}}


class TimmTrunk(PretrainedPart, Backbone):
    """Runs a timm model, and calls its maps "stage<index>"."""

    @configurable
    def __init__(
        self, *, name: str, out_indices: Sequence[int], weights: str = "", image_size: int = 0
    ) -> None:
        """Build the model, and refuse one that cannot give maps of the images to come.

        Args:
            name: a timm model, such as "resnet50.a1_in1k".
            out_indices: the stages of a convolutional network, or the blocks of a ViT.
            weights: as for `create_timm_model`; "" to train from random weights.
            image_size: the side of every image, if all are squares of one size.
        """
        super().__init__(weights)
        self.name = name
        self.out_indices = tuple(out_indices)
        self._unreached: list[str] = []
        try:
            self.network = self._create(None)
            info = self.network.feature_info
            self._out_features = [f"stage{index}" for index in self.out_indices]
            self._out_feature_channels = dict(zip(self._out_features, info.channels(), strict=True))
            self._out_feature_strides = dict(zip(self._out_features, info.reduction(), strict=True))
            if not isinstance(self.network, _ViTBlocks):
                self._unreached = self._try_on_an_image(image_size)
        except (AssertionError, IndexError, RuntimeError, TypeError) as error:
            raise InputError(
                f"timm's {name} cannot give the maps {list(out_indices)} of images of any size "
                f"({error}). Check MODEL.TIMM.OUT_INDICES, or choose a convolutional network, a "
                "plain ViT, DeiT or Swin as MODEL.TIMM.NAME."
            ) from error

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        timm = cfg.MODEL.TIMM
        return {
            "name": timm.NAME,
            "out_indices": timm.OUT_INDICES,
            "weights": timm.WEIGHTS,
            "image_size": cfg.MODEL.LSTM.IMAGE_SIZE,
        }

    @property
    def size_divisibility(self) -> int:
        return int(max(self._out_feature_strides.values()))

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Map (B, 3, height, width) to each stage's (B, channels, height, width) at its stride."""
        self.ensure_filled()
        maps = self._run(images)
        if self._unreached and torch.is_grad_enabled():
            # Distributed training waits for a gradient of every weight. Dropping or freezing
            # these would make the checkpoints of earlier runs unfit for resuming.
            zero = 0 * sum(self.get_parameter(name).sum() for name in self._unreached)
            maps[-1] = maps[-1] + zero
        return dict(zip(self._out_features, maps, strict=True))

    def train(self, mode: bool = True) -> Self:
        """Keep pretrained batch statistics: a detector's batches are too small to improve them."""
        super().train(mode)
        for module in self.modules():
            if self.weights and isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self

    def pretrained_weights(self) -> Weights:
        if isinstance(self.network, _ViTBlocks) and self.weights != "timm":
            # timm would build a second network, and copy the tensors twice on the way into it.
            try:
                public = read_hub_weights(self.weights)
            except Exception as error:  # The hub's client and safetensors share no base class.
                raise unusable_weights(self.weights, self.name, error) from error
            own = self.network.vit.state_dict()
            if all(key in public and public[key].shape == own[key].shape for key in own):
                return {f"vit.{key}": public[key].to(own[key].dtype) for key in own}
        return dict(self._create(self.weights).state_dict())

    def _create(self, weights: str | None) -> nn.Module:
        if self.name.startswith("vit_"):
            return self._create_vit(weights)
        options = _FREE_SIZE.get(self.name[:4], {})
        return create_timm_model(
            self.name, weights, features_only=True, out_indices=self.out_indices, **options
        )

    def _create_vit(self, weights: str | None) -> nn.Module:
        def create() -> _ViTBlocks:
            # `features_only` would drop the final norm, which tames a ViT's outlying channels.
            vit = create_timm_model(self.name, weights, dynamic_img_size=True, num_classes=0)
            return _ViTBlocks(vit, self.out_indices)

        if weights is not None:
            return create()
        # Drawing weights takes seconds, so none is drawn for a block that is cut off or loaded.
        with torch.device("meta"):
            blocks = create()
        if list(blocks.buffers()):  # Only the constructor computes such tables as rotary positions.
            return create()
        blocks.to_empty(device=torch.get_default_device())
        if not self.weights:
            blocks.vit.init_weights()
        return blocks

    def _run(self, images: Tensor) -> list[Tensor]:
        channels_last = getattr(self.network, "output_fmt", None) == "NHWC"
        return [x.permute(0, 3, 1, 2) if channels_last else x for x in self.network(images)]

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _try_on_an_image(self, side: int) -> list[str]:
        """Check the maps' shapes, and return the weights that no map depends on."""
        unit = max(self.size_divisibility, 32)
        size = (side, side) if side else (2 * unit, 3 * unit)
        self.network.eval()
        maps = self._run(torch.zeros(1, 3, *size))
        self.train()
        for stage, channels in zip(maps, self.network.feature_info.channels(), strict=True):
            assert stage.shape[1] == channels, f"a map has the shape {list(stage.shape)}"
        names, weights = zip(*self.named_parameters(), strict=True)
        gradients = torch.autograd.grad([x.sum() for x in maps], weights, allow_unused=True)
        return [name for name, gradient in zip(names, gradients, strict=True) if gradient is None]


class _ViTBlocks(nn.Module):
    def __init__(self, vit: Any, indices: tuple[int, ...]) -> None:
        from timm.models import FeatureInfo

        super().__init__()
        self.feature_info = FeatureInfo(vit.feature_info, indices)
        self.pretrained_cfg = vit.pretrained_cfg
        self.indices = indices
        vit.prune_intermediate_layers(indices)
        self.vit = vit

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.vit.forward_intermediates(
            images, self.indices, norm=True, intermediates_only=True
        )
        return list(maps)


@BACKBONE_REGISTRY.register()
def build_timm_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    """Return the `TimmTrunk` of `MODEL.TIMM`, and warn if its pixels will be scaled wrongly."""
    trunk = TimmTrunk(cfg)
    if problem := pixel_mismatch(trunk, cfg):
        logger.warning("%s", problem)
    return trunk


def pixel_mismatch(trunk: TimmTrunk, cfg: CfgNode) -> str:
    """Return the values that a pretrained trunk needs its pixels in, if the config has others."""
    expects = trunk.network.pretrained_cfg
    mean, std = ([round(255 * value, 3) for value in expects[key]] for key in ("mean", "std"))
    given = [*cfg.MODEL.PIXEL_MEAN, *cfg.MODEL.PIXEL_STD]
    fits = cfg.INPUT.FORMAT == "RGB" and np.allclose(given, [*mean, *std], rtol=0.03)
    if fits or not trunk.weights:
        return ""
    return (
        f"{trunk.name} was trained with INPUT.FORMAT RGB, MODEL.PIXEL_MEAN {mean} and "
        f"MODEL.PIXEL_STD {std}. The config has other values."
    )

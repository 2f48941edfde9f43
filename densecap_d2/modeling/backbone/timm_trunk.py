"""timm's models as detectron2 backbones."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn

from ...errors import InputError, WeightsError


class TimmTrunk(Backbone):
    """A timm model whose maps are called "stage<index>".

    Building it reads no file and no network. A new run calls `load_pretrained`; after that the
    weights travel in the checkpoint.
    """

    @configurable
    def __init__(self, *, name: str, out_indices: Sequence[int], weights: str = "") -> None:
        """
        Args:
            name: a timm model, such as "resnet50.a1_in1k".
            out_indices: the stages of a convolutional network, or the blocks of a ViT.
            weights: as for `create_timm_model`; "" to train from random weights.
        """
        super().__init__()
        self.name = name
        self.out_indices = tuple(out_indices)
        self.weights = weights
        self.network: Any = self._create(None)
        info: Any = self.network.feature_info
        self._out_features = [f"stage{index}" for index in self.out_indices]
        self._out_feature_channels = dict(zip(self._out_features, info.channels(), strict=True))
        self._out_feature_strides = dict(zip(self._out_features, info.reduction(), strict=True))

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        timm = cfg.MODEL.TIMM
        return {"name": timm.NAME, "out_indices": timm.OUT_INDICES, "weights": timm.WEIGHTS}

    @property
    def size_divisibility(self) -> int:
        return int(max(self._out_feature_strides.values()))

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """(B, 3, height, width) to one (B, channels, height / stride, width / stride) a stage."""
        return dict(zip(self._out_features, self.network(images), strict=True))

    def train(self, mode: bool = True) -> Self:
        """Keep pretrained batch statistics: a detector's batches are too small to improve them."""
        super().train(mode)
        for module in self.modules():
            if self.weights and isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self

    def load_pretrained(self) -> None:
        if self.weights:
            self.network.load_state_dict(self.pretrained().state_dict())

    def pretrained(self) -> nn.Module:
        """A second network, with the weights that this one is named after."""
        return self._create(self.weights)

    def _create(self, weights: str | None) -> nn.Module:
        if not self.name.startswith("vit_"):
            return create_timm_model(
                self.name, weights, features_only=True, out_indices=self.out_indices
            )
        # `features_only` would drop the final norm, which tames a ViT's outlying channels.
        vit = create_timm_model(self.name, weights, dynamic_img_size=True, num_classes=0)
        return _ViTBlocks(vit, self.out_indices)


def create_timm_model(name: str, weights: str | None, **options: Any) -> Any:
    """
    Args:
        weights: "timm" for the model's own; a Hugging Face repository, a folder or a safetensors
            file; or None for random weights.
    """
    import timm  # takes a second, which users of other trunks need not wait

    if not timm.is_model(name):
        raise InputError(f'timm has no model "{name}".')
    if weights is None:
        return timm.create_model(name, **options)
    try:
        source = None if weights == "timm" else {"state_dict": _read_weights(weights)}
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=source, **options)
    except Exception as error:  # the hub's client, safetensors and timm share no base class
        raise WeightsError(
            f'The weights "{weights}" cannot be loaded into {name}: {error}\n'
            "They are a Hugging Face repository, or a folder that holds model.safetensors. Without "
            "a network, give such a folder as --trunk, or as MODEL.TIMM.WEIGHTS."
        ) from error


class _ViTBlocks(nn.Module):
    def __init__(self, vit: Any, indices: tuple[int, ...]) -> None:
        from timm.models import FeatureInfo

        super().__init__()
        self.feature_info = FeatureInfo(vit.feature_info, indices)
        self.indices = indices
        vit.prune_intermediate_layers(indices)
        self.vit = vit

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.vit.forward_intermediates(
            images, self.indices, norm=True, intermediates_only=True
        )
        return list(maps)


def _read_weights(source: str) -> dict[str, Tensor]:
    path = Path(source)
    if path.is_dir():
        path /= "model.safetensors"
    elif not path.exists():
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        # Asking the hub whether a cached file is current takes long where there is no network.
        cached = try_to_load_from_cache(source, "model.safetensors")
        path = Path(
            cached if isinstance(cached, str) else hf_hub_download(source, "model.safetensors")
        )
    weights = safetensors.torch.load_file(path)
    if f"{_DETR_TRUNK}conv1.weight" in weights:
        return _trunk_of_detr(weights)
    return _rename_dinov2(weights) if "embeddings.mask_token" in weights else weights


_DETR_TRUNK = "model.backbone.conv_encoder.model."


def _trunk_of_detr(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Its ResNet has timm's names, but not the classifier that timm expects and then drops."""
    trunk = {
        k.removeprefix(_DETR_TRUNK): v for k, v in weights.items() if k.startswith(_DETR_TRUNK)
    }
    return trunk | {"fc.weight": torch.zeros(1000, 2048), "fc.bias": torch.zeros(1000)}


_DINOV2_NAMES = {
    r"^embeddings\.cls_token": "cls_token",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^encoder\.layer": "blocks",
    r"^layernorm": "norm",
    r"attention\.attention": "attn",
    r"attention\.output\.dense": "attn.proj",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
}


def _rename_dinov2(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Give timm's names to DINOv2 as its authors publish it, in the layout of `transformers`."""
    renamed = {}
    for key, value in weights.items():
        for pattern, name in _DINOV2_NAMES.items():
            key = re.sub(pattern, name, key)
        renamed[key] = value
    del renamed["embeddings.mask_token"]
    for key in [key for key in renamed if ".query." in key]:
        parts = [renamed.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        renamed[key.replace("query", "qkv")] = torch.cat(parts)
    return renamed


@BACKBONE_REGISTRY.register()
def build_timm_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    return TimmTrunk(cfg)

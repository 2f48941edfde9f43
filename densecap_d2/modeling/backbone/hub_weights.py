"""Creates timm models with weights from a hub or a folder, in the layouts that authors publish."""

import re
from collections.abc import Mapping
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from ...errors import InputError, WeightsError
from ...storage.hub import repository_of, revision_of
from ...storage.weights_file import Weights
from .image_tower import CHECKSUMS, find_image_weights

_DETR_TRUNK = "model.backbone.conv_encoder.model."
# These turn the names that `transformers` uses into timm's.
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
_SIGLIP_NAMES = {
    r"^embeddings\.patch_embedding": "patch_embed.proj",
    r"^embeddings\.position_embedding\.weight": "pos_embed",
    r"^encoder\.layers": "blocks",
    r"^post_layernorm": "norm",
    r"layer_norm": "norm",
    r"self_attn\.q_proj": "attn.query",
    r"self_attn\.k_proj": "attn.key",
    r"self_attn\.v_proj": "attn.value",
    r"self_attn\.out_proj": "attn.proj",
    r"^head\.probe": "attn_pool.latent",
    r"^head\.attention\.out_proj": "attn_pool.proj",
    r"^head\.layernorm": "attn_pool.norm",
    r"^head\.mlp": "attn_pool.mlp",
}


def create_timm_model(name: str, weights: str | None, **options: Any) -> Any:
    """Return timm's model `name`.

    Args:
        weights: "timm" for the model's own; a Hugging Face repository, a folder or a safetensors
            file; or None for random weights.
    """
    import timm  # The import takes a second, which users of other trunks need not wait.

    if not timm.is_model(name):
        raise InputError(f'timm has no model "{name}".')
    if weights is None:
        return timm.create_model(name, **options)
    try:
        source: dict[str, Any] = {}
        if weights != "timm":
            source["state_dict"] = read_hub_weights(weights)
        elif repository := timm.get_pretrained_cfg(name).hf_hub_id:
            source["hf_hub_id"] = f"{repository_of(repository)}@{revision_of(repository)}"
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=source, **options)
    except Exception as error:  # The hub's client, safetensors and timm share no base class.
        raise unusable_weights(weights, name, error) from error


def unusable_weights(weights: str, name: str, cause: Exception) -> WeightsError:
    """Return the error for weights that could not be downloaded, read or loaded."""
    message = (
        f'The weights "{weights}" cannot be loaded into {name}: {cause}\n'
        "Run this once with a network to download them, or give a folder that holds their "
        "model.safetensors as --trunk, or as MODEL.TIMM.WEIGHTS."
    )
    if weights in CHECKSUMS:  # These are the trunks of the default model.
        message += " If you have used the starter model before, --model starter needs no download."
    return WeightsError(message)


def read_hub_weights(source: str) -> Weights:
    """Return the image network's tensors under timm's names."""
    weights = safetensors.torch.load_file(find_image_weights(source))
    if trunk := under_prefix(weights, _DETR_TRUNK):
        # timm expects a classifier, and then drops it.
        return trunk | {"fc.weight": torch.zeros(1000, 2048), "fc.bias": torch.zeros(1000)}
    if "vision_model.head.probe" in weights:
        return _from_siglip(under_prefix(weights, "vision_model."))
    if weights.pop("embeddings.mask_token", None) is not None:
        return _renamed(weights, _DINOV2_NAMES)
    return weights


def under_prefix(weights: Mapping[str, Tensor], prefix: str) -> Weights:
    """Return the tensors whose names begin with `prefix`, without it."""
    return {key.removeprefix(prefix): weights[key] for key in weights if key.startswith(prefix)}


def _from_siglip(weights: Weights) -> Weights:
    weights = _renamed(weights, _SIGLIP_NAMES)
    weights["pos_embed"] = weights["pos_embed"][None]
    for kind in ("weight", "bias"):
        query, key, value = weights.pop(f"head.attention.in_proj_{kind}").chunk(3)
        weights[f"attn_pool.q.{kind}"] = query
        weights[f"attn_pool.kv.{kind}"] = torch.cat([key, value])
    return weights


def _renamed(weights: Weights, names: Mapping[str, str]) -> Weights:
    """Apply the patterns to each name, and join each layer's query, key and value."""
    renamed = {}
    for key, value in weights.items():
        for pattern, name in names.items():
            key = re.sub(pattern, name, key)
        renamed[key] = value
    for key in [key for key in renamed if ".query." in key]:
        parts = [renamed.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        renamed[key.replace("query", "qkv")] = torch.cat(parts)
    return renamed

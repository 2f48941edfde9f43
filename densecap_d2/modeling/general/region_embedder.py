"""Places regions in the space of SigLIP's text tower, from one pass over the whole image."""

from collections.abc import Mapping, Sequence
from functools import partial

from detectron2.layers import ShapeSpec
from torch import Tensor, nn
from torch.nn import functional as F

from ...errors import InputError
from ...layers import Maps, pool_regions
from ...storage.weights_file import Weights
from ..backbone import PretrainedPart
from ..backbone.hub_weights import create_timm_model, read_hub_weights, under_prefix

_WIDTHS = {"base": 768, "large": 1024, "so400m": 1152}


def siglip_width(name: str) -> int:
    """Return the width of the vectors of timm's SigLIP `name`."""
    for size, width in _WIDTHS.items():
        if name.startswith(f"vit_{size}_") and "siglip" in name:
            return width
    raise InputError(f'MODEL.PHRASE_MEMORY needs a SigLIP, and MODEL.TIMM.NAME is "{name}".')


class RegionEmbedder(PretrainedPart):
    """Runs SigLIP's frozen pooling head on the mean of the patches inside each box.

    The head's own attention is left out. It favours patches that sum up the whole picture, and so
    names the thing in the box less often.
    """

    def __init__(self, *, in_feature: str, shape: ShapeSpec, name: str, weights: str) -> None:
        """Build the head of timm's SigLIP `name`, whose last block is the map `in_feature`."""
        from timm.layers import AttentionPoolLatent

        super().__init__(weights)
        self.in_feature = in_feature
        self.stride = shape.stride
        self.name = name
        norm = partial(nn.LayerNorm, eps=1e-6)
        self.network = AttentionPoolLatent(shape.channels, num_heads=1, norm_layer=norm)
        self.requires_grad_(False)

    def forward(self, features: Mapping[str, Maps], boxes: Sequence[Tensor]) -> Tensor:
        """Return a vector of length 1 for each box of each image, as (N, F)."""
        self.ensure_filled()
        head = self.network
        patches = pool_regions(features[self.in_feature], boxes, size=1, stride=self.stride)
        _, values = head.kv(patches.flatten(1)).chunk(2, dim=1)
        pooled = head.proj(values)
        return F.normalize((pooled + head.mlp(head.norm(pooled))).float(), dim=1)

    def pretrained_weights(self) -> Weights:
        if self.weights == "timm":
            return dict(create_timm_model(self.name, "timm").attn_pool.state_dict())
        public = under_prefix(read_hub_weights(self.weights), "attn_pool.")
        return {key: public[key] for key in self.network.state_dict()}

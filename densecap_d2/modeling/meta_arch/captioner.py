"""What every captioner does: normalise images, run a backbone, and vouch for its weights."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from detectron2.config import CfgNode
from detectron2.modeling import Backbone, build_backbone
from detectron2.structures import ImageList
from torch import Tensor, nn

from ...errors import WeightsError
from ...layers import speed_up_layers
from ..backbone import BackboneOnTrunk
from ..public_trunk import fetch_public_trunks
from ..weight_check import WeightCheck, settings_of
from ..word_embedding import WordEmbedding

Part = TypeVar("Part")

_SETTINGS = (
    "INPUT.FORMAT",
    "MODEL.META_ARCHITECTURE",
    "MODEL.PIXEL_MEAN",
    "MODEL.PIXEL_STD",
    "MODEL.BACKBONE.NAME",
    "MODEL.TRUNK.NAME",
    "MODEL.RESNETS.DEPTH",
    "MODEL.RESNETS.STRIDE_IN_1X1",
    "MODEL.RESNETS.OUT_FEATURES",
    "MODEL.SMALL_RESNET_WIDTHS",
    "MODEL.TIMM.NAME",
    "MODEL.TIMM.OUT_INDICES",
    "MODEL.FUSION",
    "MODEL.ACN",
    "MODEL.VOCABULARY.CAPACITY",
)


class Captioner(nn.Module):
    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(
        self,
        *,
        backbone: Backbone,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        """
        Args:
            settings: config values that a checkpoint must share with this model.
        """
        super().__init__()
        self.backbone = backbone
        speed_up_layers(backbone)
        self.weight_check = WeightCheck(self, settings or {})
        self._register_load_state_dict_pre_hook(fetch_public_trunks, with_module=True)
        for name, values in (("pixel_mean", pixel_mean), ("pixel_std", pixel_std)):
            self.register_buffer(name, torch.tensor(values).view(-1, 1, 1), persistent=False)

    @staticmethod
    def common_arguments(cfg: CfgNode, settings: Iterable[str]) -> dict[str, Any]:
        return {
            "backbone": build_backbone(cfg),
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "settings": settings_of(cfg, [*_SETTINGS, *settings]),
        }

    @property
    def device(self) -> torch.device:
        return self.pixel_mean.device

    @property
    def embedding(self) -> WordEmbedding:
        """The vocabulary and its vectors."""
        return self.parts(WordEmbedding)[0]

    def parts(self, kind: type[Part]) -> list[Part]:
        return [part for part in self.modules() if isinstance(part, kind)]

    def see(self, inputs: Sequence[Mapping[str, Any]]) -> tuple[ImageList, dict[str, Tensor]]:
        """The padded batch of images, and the backbone's maps."""
        self._check_weights()
        pixels = [(x["image"].to(self.device) - self.pixel_mean) / self.pixel_std for x in inputs]
        images = ImageList.from_tensors(pixels, self.backbone.size_divisibility)
        if isinstance(self.backbone, BackboneOnTrunk):
            return images, self.backbone(images.tensor, images.image_sizes)
        return images, self.backbone(images.tensor)

    def _check_weights(self) -> None:
        if self.training:
            self.weight_check.accept()
        elif self.weight_check.loaded:
            self.weight_check.require_complete()
        if not self.embedding.vocabulary.words:
            raise WeightsError(
                "The model has no vocabulary. To predict, set MODEL.WEIGHTS to a trained "
                "checkpoint. To train, use densecap_d2.CaptionTrainer, which builds one."
            )

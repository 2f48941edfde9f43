"""Holds what every captioner does: it normalises images, runs a backbone and checks its weights."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import ceil
from typing import Any, TypeVar

import torch
from detectron2.config import CfgNode
from detectron2.modeling import Backbone, build_backbone
from detectron2.structures import ImageList
from torch import Tensor, nn

from ...config.settings import Settings, weight_settings
from ...errors import WeightsError
from ...text import Vocabulary
from ..backbone import BackboneOnTrunk
from ..weight_check import WeightCheck
from ..word_embedding import WordEmbedding
from .batch_limit import BatchLimit

logger = logging.getLogger(__name__)

Part = TypeVar("Part")
Inputs = Sequence[Mapping[str, Any]]

_HOW_TO_PREPARE = (
    "call densecap_d2.prepare_for_training(model, cfg) after loading its weights, or use "
    "densecap_d2.CaptionTrainer"
)


class Captioner(nn.Module):
    """Is the base of the dense and of the whole-image captioner."""

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(
        self,
        *,
        backbone: Backbone,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
        settings: Settings | None = None,
    ) -> None:
        """Hold the backbone. `settings` are config values that a checkpoint must share."""
        super().__init__()
        self.backbone = backbone
        self.weight_check = WeightCheck(self, settings or {})
        self.batch_limit = BatchLimit()
        self._is_prepared = False
        for name, values in (("pixel_mean", pixel_mean), ("pixel_std", pixel_std)):
            self.register_buffer(name, torch.tensor(list(values)).view(-1, 1, 1), persistent=False)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {
            "backbone": build_backbone(cfg),
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "settings": weight_settings(cfg),
        }

    @property
    def device(self) -> torch.device:
        return self.pixel_mean.device

    @property
    def embedding(self) -> WordEmbedding:
        """Return the word vectors of a model that has them."""
        return self.parts(WordEmbedding)[0]

    @property
    def vocabulary(self) -> Vocabulary | None:
        """Return the words that the model knows, or None if it has no fixed list of them."""
        raise NotImplementedError

    def add_words(self, words: Iterable[str]) -> None:
        """Add the new ones among `words` to the vocabulary, which readies the model to train."""
        self._is_prepared = True

    def losses(self, batched_inputs: Inputs) -> dict[str, Tensor]:
        """Return the losses of a batch. In evaluation mode they leave the model as it is."""
        raise NotImplementedError

    def parts(self, kind: type[Part]) -> list[Part]:
        """Return the submodules of one type."""
        return [part for part in self.modules() if isinstance(part, kind)]

    def shape_groups(self, inputs: Inputs) -> list[list[int]]:
        """Return the inputs' indices in groups, each padded to what its images are alone."""
        if len(inputs) == 1:  # An exported model does not know the shape.
            return [[0]]
        multiple, groups = max(self.backbone.size_divisibility, 1), defaultdict(list)
        for index, x in enumerate(inputs):
            groups[tuple(ceil(side / multiple) for side in x["image"].shape[1:])].append(index)
        return list(groups.values())

    def extract_features(self, inputs: Inputs) -> tuple[ImageList, dict[str, Tensor]]:
        """Return the padded batch of images, and the backbone's maps."""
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
        if self.vocabulary is not None and not self.vocabulary.words:
            raise WeightsError(
                "The model has no vocabulary. To predict, set MODEL.WEIGHTS to a trained "
                f"checkpoint. To train, {_HOW_TO_PREPARE}."
            )
        if self.training and self.weight_check.loaded and not self._is_prepared:
            logger.warning(
                "The model was not prepared for training, so it cannot learn any new word. "
                "To prepare it, %s.",
                _HOW_TO_PREPARE,
            )
            self._is_prepared = True  # Once is enough.

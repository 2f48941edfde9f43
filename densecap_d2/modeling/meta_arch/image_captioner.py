from collections.abc import Mapping, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor
from torch.nn import functional as F

from ...errors import InputError
from ...search import beam_search, greedy_search
from ...text import PAD
from ..stacked_lstm import SelfCriticalLoss, StackedDecoder, StackedDecoding, Visual
from ..word_embedding import WordEmbedding, shift_right
from .captioner import Captioner

_SETTINGS = (
    "MODEL.LSTM.WIDTH",
    "MODEL.LSTM.ATTENTION_WIDTH",
    "MODEL.LSTM.GRID",
    "MODEL.LSTM.IMAGE_SIZE",
)

Inputs = Sequence[Mapping[str, Any]]


@META_ARCH_REGISTRY.register()
class ImageCaptioner(Captioner):
    """One caption for a whole image: a backbone, and ACN's three-stage decoder.

    Attributes:
        self_critical: the loss that takes the place of cross-entropy. The trainer sets it, since
            it needs the training set.
    """

    @configurable
    def __init__(
        self,
        *,
        decoder: StackedDecoder,
        grid: int,
        image_size: int = 0,
        captions_per_image: int,
        max_words: int,
        beam_size: int = 1,
        attention_maps: bool = False,
        **common: Any,
    ) -> None:
        """
        Args:
            grid: each image's map is averaged to `grid` x `grid` cells, which leaves no padding.
            image_size: resize every image to a square of this side. 0: leave it.
        """
        super().__init__(**common)
        if min(beam_size, max_words, grid) < 1:
            raise InputError(
                "TEST.BEAM_SIZE, MODEL.VOCABULARY.MAX_WORDS and MODEL.LSTM.GRID must be at least 1."
            )
        self.decoder = decoder
        self.grid = grid
        self.image_size = image_size
        self.captions_per_image = captions_per_image
        self.max_words = max_words
        self.beam_size = beam_size
        self.attention_maps = attention_maps
        self.self_critical: SelfCriticalLoss | None = None

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        common, lstm = cls.common_arguments(cfg, _SETTINGS), cfg.MODEL.LSTM
        *_, shape = common["backbone"].output_shape().values()
        decoder = StackedDecoder(
            embedding=WordEmbedding(capacity=cfg.MODEL.VOCABULARY.CAPACITY, width=lstm.WIDTH),
            channels=shape.channels,
            width=lstm.WIDTH,
            attention_width=lstm.ATTENTION_WIDTH,
            # The captions that are rewarded must be those of the model that learns from them.
            dropout=0.0 if lstm.SELF_CRITICAL else lstm.DROPOUT,
        )
        return common | {
            "decoder": decoder,
            "grid": lstm.GRID,
            "image_size": lstm.IMAGE_SIZE,
            "captions_per_image": lstm.CAPTIONS_PER_IMAGE,
            "max_words": cfg.MODEL.VOCABULARY.MAX_WORDS,
            "beam_size": cfg.TEST.BEAM_SIZE,
            "attention_maps": cfg.TEST.ATTENTION_MAPS,
        }

    def forward(self, batched_inputs: Inputs) -> dict[str, Tensor] | list[dict[str, Any]]:
        """In training the losses; otherwise `inference`.

        Args:
            batched_inputs: for each image "image" (3, height, width); in training "captions".
        """
        if not self.training:
            return self.inference(batched_inputs)
        visual, captions = self.encode(batched_inputs), [x["captions"] for x in batched_inputs]
        if self.self_critical is None:
            return self._cross_entropies(visual, captions)
        return {
            "loss_self_critical": self.self_critical(self.decoder, visual, captions, self.max_words)
        }

    @torch.no_grad()
    def inference(self, batched_inputs: Inputs) -> list[dict[str, Any]]:
        """For each image {"caption"}, and on request "attention" (words, grid, grid)."""
        visual = self.encode(batched_inputs)
        decoding, count = StackedDecoding(self.decoder, visual), len(batched_inputs)
        words, device = self.max_words, self.device
        if self.beam_size == 1:
            found = greedy_search(decoding, count, max_words=words, device=device)
        else:
            found = beam_search(
                decoding, count, beams=self.beam_size, max_words=words, device=device
            )
        decode = self.embedding.vocabulary.decode
        outputs: list[dict[str, Any]] = [{"caption": decode(row)} for row in found.tokens.tolist()]
        if self.attention_maps:
            _, alphas = self.decoder(shift_right(found.tokens), visual)
            for output, alpha in zip(outputs, alphas, strict=True):
                output["attention"] = alpha[: len(output["caption"].split())].view(
                    -1, self.grid, self.grid
                )
        return outputs

    def encode(self, inputs: Inputs) -> Visual:
        if self.image_size:
            inputs = [{"image": self._squared(x["image"])} for x in inputs]
        images, features = self.see(inputs)
        *_, (name, shape) = self.backbone.output_shape().items()
        grids = [
            F.adaptive_avg_pool2d(
                maps[:, : -(-height // shape.stride), : -(-width // shape.stride)], self.grid
            )
            for maps, (height, width) in zip(features[name], images.image_sizes, strict=True)
        ]
        return self.decoder.prepare(torch.stack(grids).flatten(2).mT)

    def _squared(self, image: Tensor) -> Tensor:
        """Here and not in the mapper, because `DefaultPredictor` keeps an image's shape."""
        pixels = image[None].to(self.device, torch.float32)
        return F.interpolate(pixels, self.image_size, mode="bilinear", antialias=True)[0]

    def _cross_entropies(
        self, visual: Visual, captions: Sequence[Sequence[str]]
    ) -> dict[str, Tensor]:
        """Each stage's mean loss for a word, on up to `captions_per_image` captions an image."""
        slots = max(min(self.captions_per_image, max(map(len, captions))), 1)
        chosen = [
            [some[i] for i in torch.randperm(len(some))[:slots].tolist()] for some in captions
        ]
        rows = [text for some in chosen for text in [*some, *[""] * (slots - len(some))]]
        targets = self.embedding.encode(rows, self.max_words)
        targets[[not text for text in rows]] = PAD
        outputs, _ = self.decoder(shift_right(targets), visual)
        written = targets != PAD
        return {
            f"loss_stage{stage}": F.cross_entropy(
                self.embedding.logits(output[written]), targets[written], reduction="sum"
            )
            / written.sum().clamp(min=1)
            for stage, output in enumerate(outputs)
        }


def captions_whole_images(cfg: CfgNode) -> bool:
    name = cfg.MODEL.META_ARCHITECTURE
    return name in META_ARCH_REGISTRY and issubclass(META_ARCH_REGISTRY.get(name), ImageCaptioner)

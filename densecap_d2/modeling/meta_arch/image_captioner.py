"""Defines the model that gives a whole image one caption."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor
from torch.nn import functional as F

from ...decoding import Hypotheses, beam_search, greedy_search
from ...errors import InputError
from ...text import PAD, Vocabulary
from ..stacked_lstm import SelfCriticalLoss, StackedDecoder, StackedDecoding, Visual
from ..word_embedding import WordEmbedding, shift_right
from .captioner import Captioner, Inputs


@META_ARCH_REGISTRY.register()
class ImageCaptioner(Captioner):
    """Captions a whole image, with a backbone and ACN's three-stage decoder.

    Attributes:
        self_critical: the loss that takes the place of cross-entropy. `prepare_for_training` sets
            it, since it needs the training set.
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
        """Join the parts.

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
        common, lstm = super().from_config(cfg), cfg.MODEL.LSTM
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

    @property
    def vocabulary(self) -> Vocabulary:
        return self.decoder.embedding.vocabulary

    def add_words(self, words: Iterable[str]) -> None:
        self.decoder.embedding.extend(words)
        super().add_words(words)

    def forward(self, batched_inputs: Inputs) -> dict[str, Tensor] | list[dict[str, Any]]:
        """Return the `losses` in training, and otherwise the result of `inference`.

        Args:
            batched_inputs: for each image "image" (3, height, width); in training "captions".
        """
        return self.losses(batched_inputs) if self.training else self.inference(batched_inputs)

    def losses(self, batched_inputs: Inputs) -> dict[str, Tensor]:
        """Return each stage's cross-entropy, or in self-critical training the loss by reward."""
        visual, captions = self.encode(batched_inputs), [x["captions"] for x in batched_inputs]
        if self.self_critical is None or not self.training:
            return self._cross_entropies(visual, captions)
        return {
            "loss_self_critical": self.self_critical(self.decoder, visual, captions, self.max_words)
        }

    @torch.no_grad()
    def inference(self, batched_inputs: Inputs) -> list[dict[str, Any]]:
        """Return each image's {"caption"}, and on request "attention" (words, grid, grid)."""
        return self.batch_limit.run(lambda x: self._infer(batched_inputs[x]), len(batched_inputs))

    def _infer(self, inputs: Inputs) -> list[dict[str, Any]]:
        visual = self.encode(inputs)
        best = self.search(visual)
        decode = self.decoder.embedding.vocabulary.decode
        outputs: list[dict[str, Any]] = [{"caption": decode(row)} for row in best.tokens.tolist()]
        if self.attention_maps:
            _, alphas = self.decoder(shift_right(best.tokens), visual)
            for output, alpha in zip(outputs, alphas, strict=True):
                output["attention"] = alpha[: len(output["caption"].split())].view(
                    -1, self.grid, self.grid
                )
        return outputs

    def search(self, visual: Visual) -> Hypotheses:
        """Return the best caption of each image, greedily or by a beam."""
        count, beams, words = len(visual.mean), self.beam_size, self.max_words
        decoding = StackedDecoding(self.decoder, visual, beams=beams)
        if beams == 1:
            return greedy_search(decoding, count, max_words=words, device=self.device)
        return beam_search(decoding, count, beams=beams, max_words=words, device=self.device)

    def encode(self, inputs: Inputs) -> Visual:
        """Return all that the decoder knows of the images before the first word."""
        if self.image_size:
            inputs = [{"image": self._squared(x["image"])} for x in inputs]
        groups = [list(range(len(inputs)))] if self.training else self.shape_groups(inputs)
        grids: dict[int, Tensor] = {}
        for rows in groups:
            grids |= zip(rows, self._grids([inputs[row] for row in rows]), strict=True)
        cells = torch.stack([grids[row] for row in range(len(inputs))])
        return self.decoder.prepare(cells.flatten(2).transpose(1, 2))

    def _grids(self, inputs: Inputs) -> list[Tensor]:
        """Return each image's map, averaged to (channels, grid, grid)."""
        images, features = self.extract_features(inputs)
        *_, (name, shape) = self.backbone.output_shape().items()
        return [
            F.adaptive_avg_pool2d(
                maps[:, : (height - 1) // shape.stride + 1, : (width - 1) // shape.stride + 1],
                self.grid,
            )
            for maps, (height, width) in zip(features[name], images.image_sizes, strict=True)
        ]

    def _squared(self, image: Tensor) -> Tensor:
        """Resize to a square here, because `DefaultPredictor` keeps an image's shape."""
        pixels = image[None].to(self.device, torch.float32)
        return F.interpolate(pixels, self.image_size, mode="bilinear", antialias=True)[0]

    def _cross_entropies(
        self, visual: Visual, captions: Sequence[Sequence[str]]
    ) -> dict[str, Tensor]:
        """Return each stage's mean loss a word, on up to `captions_per_image` captions an image."""
        slots = max(min(self.captions_per_image, max(map(len, captions))), 1)
        chosen = [
            [texts[i] for i in torch.randperm(len(texts))[:slots].tolist()] for texts in captions
        ]
        rows = [text for texts in chosen for text in [*texts, *[""] * (slots - len(texts))]]
        targets = self.decoder.embedding.encode(rows, self.max_words)
        targets[[not text for text in rows]] = PAD
        outputs, _ = self.decoder(shift_right(targets), visual)
        written = targets != PAD
        return {
            f"loss_stage{stage}": F.cross_entropy(
                self.decoder.embedding.logits(output[written]), targets[written], reduction="sum"
            )
            / written.sum().clamp(min=1)
            for stage, output in enumerate(outputs)
        }


def captions_whole_images(cfg: CfgNode) -> bool:
    """Return whether the config's model gives one caption for a whole image."""
    name = cfg.MODEL.META_ARCHITECTURE
    return name in META_ARCH_REGISTRY and issubclass(META_ARCH_REGISTRY.get(name), ImageCaptioner)

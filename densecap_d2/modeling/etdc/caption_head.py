"""From boxes to captions: merge, encode, decode."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from torch import Tensor, nn
from torch.nn import functional as F

from ...errors import InputError
from ...layers import ImageSizes
from ...search import Hypotheses, beam_search, greedy_search
from ...structures import ObjectContext
from ...text import PAD
from ..word_embedding import WordEmbedding, shift_right
from .decoder import CachedDecoding, Decoder, Regions
from .encoder import Encoder
from .merge import FeatureContextMerge
from .tcm import Neighbourhood


class CaptionHead(nn.Module):
    @configurable
    def __init__(
        self,
        *,
        merge: FeatureContextMerge,
        encoder: Encoder,
        decoder: Decoder,
        max_words: int,
        beam_size: int = 1,
        max_neighbours: int = 0,
        neighbour_dropout: float = 0.0,
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__()
        if beam_size < 1 or max_words < 1:
            raise InputError("TEST.BEAM_SIZE and MODEL.VOCABULARY.MAX_WORDS must be at least 1.")
        self.merge = merge
        self.encoder = encoder
        self.decoder = decoder
        self.max_words = max_words
        self.beam_size = beam_size
        self.max_neighbours = max_neighbours
        self.neighbour_dropout = neighbour_dropout
        self.label_smoothing = label_smoothing

    @classmethod
    def from_config(cls, cfg: CfgNode, shape: ShapeSpec) -> dict[str, Any]:
        etdc, tcm, objects = cfg.MODEL.ETDC, cfg.MODEL.TCM, cfg.MODEL.OBJECTS
        transformer = {
            "layers": etdc.LAYERS,
            "width": etdc.WIDTH,
            "feedforward_width": etdc.FEEDFORWARD_WIDTH,
            "heads": etdc.HEADS,
            "dropout": etdc.DROPOUT,
        }
        embedding = WordEmbedding(capacity=cfg.MODEL.VOCABULARY.CAPACITY, width=etdc.WIDTH)
        return {
            "merge": FeatureContextMerge(
                shape=shape,
                resolution=etdc.POOLER_RESOLUTION,
                width=etdc.WIDTH,
                geometry=etdc.BOX_GEOMETRY,
                sine=etdc.SINE_POSITIONS,
                context=objects.IN_ENCODER,
                classifier_width=objects.CLASSIFIER_WIDTH if objects.CLASSIFIER else 0,
            ),
            "encoder": Encoder(**transformer),
            "decoder": Decoder(embedding=embedding, tcm=tcm.ENABLED, **transformer),
            "max_words": cfg.MODEL.VOCABULARY.MAX_WORDS,
            "beam_size": cfg.TEST.BEAM_SIZE,
            "max_neighbours": tcm.MAX_NEIGHBOURS,
            "neighbour_dropout": tcm.NEIGHBOUR_DROPOUT,
            "label_smoothing": etdc.LABEL_SMOOTHING,
        }

    def encode(
        self,
        maps: Tensor,
        boxes: Sequence[Tensor],
        image_sizes: ImageSizes,
        objects: Sequence[ObjectContext] | None = None,
        swapped: Tensor | None = None,
        apart: Sequence[Tensor] | None = None,
    ) -> Regions:
        """
        Args:
            maps: (B, channels, height, width)
            boxes: for each image (R, 4).
            objects, swapped: see `FeatureContextMerge`.
            apart: see `Neighbourhood.of`.
        """
        tokens, present = self.merge(maps, boxes, image_sizes, objects, swapped)
        neighbourhood = Neighbourhood.of(
            boxes,
            max_neighbours=self.max_neighbours,
            dropout=self.neighbour_dropout if self.training else 0.0,
            apart=apart,
        )
        return self.decoder.prepare(self.encoder(tokens, present), present, neighbourhood)

    def loss(self, regions: Regions, captions: Sequence[str]) -> Tensor:
        """L_caption of Eq. 10: the mean cross-entropy of the words and of each caption's end."""
        if not captions:
            # Distributed training waits for a gradient of every parameter, from every process.
            return 0 * torch.stack([parameter.sum() for parameter in self.parameters()]).sum()
        targets = self.decoder.embedding.encode(captions, self.max_words)
        states = self.decoder(shift_right(targets), regions)
        written = targets != PAD
        logits = self.decoder.embedding.logits(states[written])
        return F.cross_entropy(logits, targets[written], label_smoothing=self.label_smoothing)

    def search(self, regions: Regions) -> Hypotheses:
        """Caption all regions of all images together."""
        count, words, device = len(regions), self.max_words, self.decoder.embedding.weight.device
        if self.beam_size == 1 or count == 0:
            return self.greedy(regions)
        if self.decoder.has_tcm:
            regions = self.decoder.beside(shift_right(self.greedy(regions).tokens), regions)
        decoding = CachedDecoding(self.decoder, regions, words)
        return beam_search(decoding, count, beams=self.beam_size, max_words=words, device=device)

    def greedy(self, regions: Regions) -> Hypotheses:
        words, device = self.max_words, self.decoder.embedding.weight.device
        decoding = CachedDecoding(self.decoder, regions, words)
        return greedy_search(decoding, len(regions), max_words=words, device=device)

    def tcm_weights(self, regions: Regions, captions: Sequence[str]) -> Tensor:
        """(B, L, R, R): how much each region reads each other at each word, over all layers."""
        if not self.decoder.has_tcm:
            raise InputError("This model has no TCM, so its regions do not attend to each other.")
        tokens = shift_right(self.decoder.embedding.encode(captions, self.max_words))
        return torch.stack(self.decoder.tcm_weights(tokens, regions)).mean(0)

"""Adds the phrase memory to ETDC's caption head."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from torch import Tensor
from torch.nn import functional as F

from ...decoding import Hypotheses
from ..caption_head import CAPTION_HEAD_REGISTRY, Regions
from ..etdc import ETDCCaptionHead
from ..etdc.decoder import EncodedRegions
from .evidence import GuidedDecoding, GuidedRegions, log_confidence, word_evidence
from .phrase_memory import MEMORY_TOKENS, PhraseMemory
from .region_embedder import siglip_width


@CAPTION_HEAD_REGISTRY.register()
class MemoryCaptionHead(ETDCCaptionHead):
    """Also reads each region's vector and its nearest phrases, and prefers words that it shows."""

    @configurable
    def __init__(
        self,
        *,
        memory: PhraseMemory,
        phrases_per_image: int = 0,
        evidence_weight: float = 0.0,
        **etdc: Any,
    ) -> None:
        """Build the head. `from_config` names the config key behind each argument."""
        super().__init__(**etdc)
        self.memory = memory
        self.phrases_per_image = phrases_per_image
        self.evidence_weight = evidence_weight

    @classmethod
    def from_config(cls, cfg: CfgNode, shapes: Sequence[ShapeSpec]) -> dict[str, Any]:
        options = cfg.MODEL.PHRASE_MEMORY
        return super().from_config(cfg, shapes) | {
            "memory": PhraseMemory(
                capacity=options.CAPACITY,
                vector_width=siglip_width(cfg.MODEL.TIMM.NAME),
                key_width=options.WIDTH,
                width=cfg.MODEL.ETDC.WIDTH,
                max_words=options.MAX_WORDS,
            ),
            "phrases_per_image": options.PHRASES_PER_IMAGE,
            "evidence_weight": cfg.TEST.EVIDENCE_WEIGHT,
        }

    def loss(self, regions: Regions, captions: Sequence[str]) -> dict[str, Tensor]:
        """Return the captions' loss, to which training adds that of some stored phrases."""
        tokens, present = self._tokens(regions)
        encoded = self._encode_tokens(tokens, present, regions.boxes, regions.blocked_pairs)
        loss = self._cross_entropy(encoded, captions, regions.supervised)
        if self.training and self.phrases_per_image:
            visual = tokens[:, MEMORY_TOKENS : MEMORY_TOKENS + 2].detach()
            loss = loss + self._rehearsal_loss(len(regions.boxes) * self.phrases_per_image, visual)
        return {"loss_caption": loss}

    def embed(self, regions: Regions) -> Tensor:
        """Return the regions' vectors (N, F), which search compares with a phrase's."""
        assert regions.vectors is not None, "The phrase memory needs a RegionEmbedder."
        return regions.vectors

    def encode(self, regions: Regions) -> EncodedRegions:
        """Return what ETDC's decoder knows of the regions, and the evidence for each word."""
        encoded = super().encode(regions)
        if not self.evidence_weight:
            return encoded
        projected = self.memory.project_regions(self.embed(regions))
        evidence = word_evidence(projected, self.memory.directions, self._content_words())
        return GuidedRegions(**vars(encoded), evidence=self.evidence_weight * evidence)

    def search(self, encoded: EncodedRegions) -> Hypotheses:
        """Return the best caption of each region, with the evidence added to the words' logits."""
        if not isinstance(encoded, GuidedRegions):
            return super().search(encoded)
        tokens, log_probability = self._search(GuidedDecoding, encoded)
        return Hypotheses(tokens, log_probability + log_confidence(encoded.evidence, tokens))

    def _tokens(self, regions: Regions) -> tuple[Tensor, Tensor | None]:
        tokens, present = super()._tokens(regions)
        remembered = self.memory(self.embed(regions), self.decoder.embedding.weight)
        if present is not None:
            present = F.pad(present, (MEMORY_TOKENS, 0), value=True)
        return torch.cat([remembered, tokens], dim=1), present

    def _rehearsal_loss(self, count: int, visual: Tensor) -> Tensor:
        """Return the loss of `count` stored phrases, each captioned as a lone region.

        Each borrows the visual tokens (N, 2, D) of a random real region. Otherwise the model could
        recognise these examples, and would not apply their words to photographs.
        """
        ids, tokens = self.memory.rehearse(count, self.decoder.embedding.weight)
        tokens = torch.cat([tokens, visual[torch.randint(len(visual), (count,))]], dim=1)
        encoded = self._encode_tokens(tokens, None, list(tokens.new_zeros(count, 1, 4)))
        return self._cross_entropy(encoded, [*map(self._stored_caption, ids.tolist())])

    def _stored_caption(self, ids: list[int]) -> str:
        return self.decoder.embedding.vocabulary.decode(ids)

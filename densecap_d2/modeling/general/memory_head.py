"""Adds the phrase memory to ETDC's caption head."""

from collections.abc import Sequence
from typing import Any, Self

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

# Where the teacher gives replaced words this probability, its next word is not distilled.
_MAX_REPLACED = 0.2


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
                neighbours=options.NEIGHBOURS,
                rank_scale=options.RANK_SCALE,
                opening_words=options.OPENING_WORDS,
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

    def rehearsed_distillation_loss(
        self, teacher: Self, regions: Regions, replaced: Sequence[str], count: int
    ) -> Tensor:
        """Return the mean KL divergence from a teacher over `count` stored phrases, each summed.

        A user's photographs of dogs show no cat, so only the phrases can keep cats from taking the
        dogs' new name. They borrow the visual tokens of the `supervised` regions.

        Args:
            replaced: the words that may lose their place. Phrases like them are drawn most often.
        """
        ids = teacher.decoder.embedding.vocabulary.known_ids(" ".join(replaced))
        drawn = self.memory.draw(count, near=ids)
        imitated = self.memory.imitate_regions(drawn)
        captions = [*map(self._stored_caption, self.memory.words[drawn].tolist())]
        assert regions.supervised is not None, "It is for fine-tuning."
        lenders = regions.supervised.float().multinomial(count, replacement=True)

        def log_probabilities(head: Self) -> Tensor:
            remembered = head.memory.tokens(*imitated, head.decoder.embedding.weight)
            encoded = head._encode_alone(remembered, head.merge(regions)[0][lenders, :2])
            return head._next_word_logits(encoded, captions)[0].float().log_softmax(1)

        with torch.no_grad():
            wanted = log_probabilities(teacher).exp()
        known = log_probabilities(self)[:, : wanted.shape[1]]
        divergences = F.kl_div(known, wanted, reduction="none").sum(1)
        return divergences[wanted[:, ids].sum(1) < _MAX_REPLACED].sum() / count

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
        encoded = self._encode_alone(tokens, visual[torch.randint(len(visual), (count,))])
        return self._cross_entropy(encoded, [*map(self._stored_caption, ids.tolist())])

    def _encode_alone(self, remembered: Tensor, visual: Tensor) -> EncodedRegions:
        tokens = torch.cat([remembered, visual], dim=1)
        return self._encode_tokens(tokens, None, list(tokens.new_zeros(len(tokens), 1, 4)))

    def _stored_caption(self, ids: list[int]) -> str:
        return self.decoder.embedding.vocabulary.decode(ids)

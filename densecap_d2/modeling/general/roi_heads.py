"""Adds region vectors, names and the marking down of repeats to ETDC's RoI heads."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from detectron2.structures import Instances
from torch import Tensor

from ...errors import InputError
from ...layers import ImageSizes, padded, shared_areas
from ...structures import Captions
from ...text import PAD
from ...text.templates import NAME_SLOTS, NO_WORD, WHOLE_IMAGE, is_sentence_label, name_ids
from ..caption_head import Regions
from ..etdc.roi_heads import ETDCROIHeads, Features, Objects
from .naming_head import NamingCaptionHead
from .region_embedder import RegionEmbedder
from .repeats import background_factors, number_words, repeat_factors

_SENTENCE_WEIGHT = 0.5


def with_general_parts(cfg: CfgNode) -> CfgNode:
    """Return a copy of `cfg` that names the subclasses of ETDC's heads that its keys ask for."""
    cfg = cfg.clone()
    cfg.defrost()
    model, has_memory = cfg.MODEL, cfg.MODEL.PHRASE_MEMORY.ENABLED
    if not has_memory and (model.NAMES or cfg.TEST.EVIDENCE_WEIGHT):
        raise InputError("MODEL.NAMES and TEST.EVIDENCE_WEIGHT need MODEL.PHRASE_MEMORY.")
    reranks = cfg.TEST.REPEAT_OVERLAP or cfg.TEST.SMALL_BOX_SIDE
    if model.ROI_HEADS.NAME == "ETDCROIHeads" and (has_memory or reranks):
        model.ROI_HEADS.NAME = "GeneralROIHeads"
    if model.CAPTION_HEAD.NAME == "ETDCCaptionHead" and has_memory:
        model.CAPTION_HEAD.NAME = "NamingCaptionHead" if model.NAMES else "MemoryCaptionHead"
    return cfg


@ROI_HEADS_REGISTRY.register()
class GeneralROIHeads(ETDCROIHeads):
    """Gives regions their SigLIP vectors and `pred_names`, and marks some down in ranking."""

    @configurable
    def __init__(
        self,
        *,
        region_embedder: RegionEmbedder | None = None,
        repeat_overlap: float = 0.0,
        repeat_factor: float = 0.5,
        repeat_share: float = 0.1,
        background_factor: float = 1.0,
        small_box_side: float = 0.0,
        **etdc: Any,
    ) -> None:
        """Join the parts. `from_config` names the config key behind each argument."""
        super().__init__(**etdc)
        self.region_embedder = region_embedder
        self.repeat_overlap = repeat_overlap
        self.repeat_factor = repeat_factor
        self.repeat_share = repeat_share
        self.background_factor = background_factor
        self.small_box_side = small_box_side

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        return super().from_config(cfg, input_shape) | {
            "region_embedder": _region_embedder(cfg, input_shape),
            "repeat_overlap": cfg.TEST.REPEAT_OVERLAP,
            "repeat_factor": cfg.TEST.REPEAT_FACTOR,
            "repeat_share": cfg.TEST.REPEAT_SHARE,
            "background_factor": cfg.TEST.BACKGROUND_FACTOR,
            "small_box_side": cfg.TEST.SMALL_BOX_SIDE,
        }

    def _ranking(self, detected: Sequence[Instances], scores: Tensor) -> tuple[Tensor, Tensor]:
        """Also mark down small boxes, and the regions that repeat another."""
        if not scores.numel():
            return super()._ranking(detected, scores)
        said = [x.pred_names if self._has_names else x.pred_captions for x in detected]
        texts = [text for x in said for text in [*x, *[""] * (scores.shape[1] - len(x))]]
        tokens, words = number_words(texts)
        boxes = padded([x.pred_boxes.tensor for x in detected])
        tokens = tokens.to(scores.device).unflatten(0, scores.shape)
        return self.ranking(boxes, scores, tokens, words)

    def ranking(
        self, boxes: Tensor, scores: Tensor, tokens: Tensor, words: Sequence[str]
    ) -> tuple[Tensor, Tensor]:
        """Return the order that `rank` gives the regions, and their scores in that order.

        Args:
            boxes, scores: (B, R, 4) and (B, R). Padding has a score below 0, and so comes last.
            tokens: (B, R, L), the names, or else the captions, in the `Vocabulary` of `words`.
        """
        if self.small_box_side:  # A thing that covers few of the trunk's patches is often misnamed.
            shares = (shared_areas(boxes, boxes) / self.small_box_side**2).clamp(max=1)
            scores = torch.where(scores < 0, scores, scores * shares)
        order = scores.argsort(dim=1, descending=True, stable=True)
        scores = scores.gather(1, order)
        if not self.repeat_overlap:
            return order, scores
        boxes, tokens = (x.gather(1, order[:, :, None].expand_as(x)) for x in (boxes, tokens))
        factors = repeat_factors(
            boxes, tokens, words, self.repeat_overlap, self.repeat_factor, self.repeat_share
        )
        if self.background_factor != 1:
            factors = factors * background_factors(tokens, words, self.background_factor)
        scores = torch.where(scores < 0, scores, scores * factors)
        moves = scores.argsort(dim=1, descending=True, stable=True)
        return order.gather(1, moves), scores.gather(1, moves)

    @property
    def _has_names(self) -> bool:
        return isinstance(self.caption_head, NamingCaptionHead)

    def _regions(
        self, features: Features, boxes: Sequence[Tensor], sizes: ImageSizes, objects: Objects
    ) -> Regions:
        vectors = self.region_embedder(features, boxes) if self.region_embedder else None
        return replace(super()._regions(features, boxes, sizes, objects), vectors=vectors)

    def _generate(
        self, features: Features, instances: list[Instances], objects: Objects
    ) -> tuple[list[str], Tensor]:
        """Also set `pred_names`. Those that are there already, and not empty, are kept."""
        head = self.caption_head
        if not isinstance(head, NamingCaptionHead):
            return super()._generate(features, instances, objects)
        vocabulary, given = head.decoder.embedding.vocabulary, None
        if any(x.has("pred_names") for x in instances):
            wanted = [y for x in instances for y in x.get_fields().get("pred_names", [""] * len(x))]
            reserved = {"": [PAD] * NAME_SLOTS, WHOLE_IMAGE: [NO_WORD] * NAME_SLOTS}
            rows = [reserved.get(name) or name_ids(vocabulary, name) for name in wanted]
            given = torch.tensor(rows).view(-1, NAME_SLOTS).to(head.memory.words.device, torch.long)
        written = head.write(self.regions_of(features, instances, objects), given)
        names = map(vocabulary.decode, written.names.tolist())
        for per_image in instances:
            per_image.pred_names = Captions(islice(names, len(per_image)))
        return [*map(vocabulary.decode, written.captions.tolist())], written.log_probability

    def _losses(
        self,
        features: Features,
        proposals: list[Instances],
        targets: list[Instances],
        objects: Objects,
    ) -> dict[str, Tensor]:
        head = self.caption_head
        if not isinstance(head, NamingCaptionHead):
            return super()._losses(features, proposals, targets, objects)
        sizes = [x.image_size for x in targets]
        whole = [*map(_are_sentences, targets)]
        things = [x[~is_whole] for x, is_whole in zip(targets, whole, strict=True)]
        losses = super()._losses(features, proposals, things, objects)
        frames = [x[is_whole] for x, is_whole in zip(targets, whole, strict=True)]
        if sentences := [text for x in frames for text in x.gt_captions]:
            regions = self._regions(features, [x.gt_boxes.tensor for x in frames], sizes, objects)
            losses["loss_caption"] += _SENTENCE_WEIGHT * head.sentence_loss(regions, sentences)
        return losses


def _are_sentences(truth: Instances) -> Tensor:
    shares = truth.gt_boxes.area() / (truth.image_size[0] * truth.image_size[1])
    flags = [*map(is_sentence_label, truth.gt_captions, shares.tolist())]
    return torch.tensor(flags, dtype=torch.bool, device=shares.device)


def _region_embedder(cfg: CfgNode, available: dict[str, ShapeSpec]) -> RegionEmbedder | None:
    if not cfg.MODEL.PHRASE_MEMORY.ENABLED:
        return None
    timm = cfg.MODEL.TIMM
    last = f"stage{timm.OUT_INDICES[-1]}"
    if last not in available:
        raise InputError("MODEL.PHRASE_MEMORY needs a timm trunk, alone or in the fused backbone.")
    return RegionEmbedder(
        in_feature=last, shape=available[last], name=timm.NAME, weights=timm.WEIGHTS
    )

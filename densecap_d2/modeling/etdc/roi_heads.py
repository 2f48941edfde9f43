"""Turns the RPN's proposals into captioned regions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, pairwise
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, ROIHeads
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor

from ...errors import InputError
from ...layers import ImageSizes, Maps, best_boxes, padded, soft_nms
from ...structures import Captions, ObjectContext
from ..caption_head import CaptionHead, Regions, build_caption_head
from .dvfh import Resampler
from .sampling import (
    loosen_replacements,
    overlapping_pairs,
    same_caption_pairs,
    sample_caption_regions,
)
from .second_stage import SecondStage

Features = Mapping[str, Maps]
Objects = Sequence[ObjectContext] | None


@ROI_HEADS_REGISTRY.register()
class ETDCROIHeads(ROIHeads):
    """Refines and suppresses the proposals, and has a `CaptionHead` caption those that remain."""

    @configurable
    def __init__(
        self,
        *,
        in_feature: str | Sequence[str],
        caption_head: CaptionHead,
        second_stage: SecondStage | None = None,
        resampler: Resampler | None = None,
        swap_features: bool = False,
        hide_overlapping: bool = False,
        captions_per_image: int = 32,
        caption_iou: float = 0.5,
        nms_threshold: float = 0.5,
        soft_nms_sigma: float = 0.0,
        score_threshold: float = 0.0,
        regions_per_image: int = 100,
        caption_score_power: float = 0.5,
        **sampling: Any,
    ) -> None:
        """Join the parts. `from_config` names the config key behind each argument.

        Args:
            in_feature: the name of the map that boxes are pooled from, or those of a pyramid.
            sampling: the arguments of `ROIHeads`, which samples boxes for the second stage.
        """
        super().__init__(**sampling)
        self.in_features = [in_feature] if isinstance(in_feature, str) else list(in_feature)
        self.caption_head = caption_head
        self.second_stage = second_stage
        self.resampler = resampler
        self.swap_features = swap_features
        self.hide_overlapping = hide_overlapping
        self.captions_per_image = captions_per_image
        self.caption_iou = caption_iou
        self.nms_threshold = nms_threshold
        self.soft_nms_sigma = soft_nms_sigma
        self.score_threshold = score_threshold
        self.regions_per_image = regions_per_image
        self.caption_score_power = caption_score_power

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        heads, dvfh, objects = cfg.MODEL.ROI_HEADS, cfg.MODEL.DVFH, cfg.MODEL.OBJECTS
        if dvfh.ENABLED and dvfh.SWAP_FEATURES and not (objects.IN_ENCODER and objects.CLASSIFIER):
            raise InputError(
                "MODEL.DVFH.SWAP_FEATURES needs MODEL.OBJECTS.IN_ENCODER and "
                "MODEL.OBJECTS.CLASSIFIER, whose features it swaps in."
            )
        shapes = _pyramid(heads.IN_FEATURES, input_shape)
        return super().from_config(cfg) | {
            "in_feature": heads.IN_FEATURES,
            "caption_head": build_caption_head(cfg, shapes),
            "second_stage": SecondStage(cfg, shapes) if cfg.MODEL.SECOND_STAGE.ENABLED else None,
            "resampler": Resampler(cfg) if dvfh.ENABLED else None,
            "swap_features": dvfh.ENABLED and dvfh.SWAP_FEATURES,
            "hide_overlapping": cfg.MODEL.TCM.HIDE_OVERLAPPING,
            "captions_per_image": cfg.MODEL.ETDC.CAPTIONS_PER_IMAGE,
            "caption_iou": cfg.MODEL.ETDC.CAPTION_IOU,
            "nms_threshold": heads.NMS_THRESH_TEST,
            "soft_nms_sigma": cfg.TEST.SOFT_NMS_SIGMA,
            "score_threshold": heads.SCORE_THRESH_TEST,
            "regions_per_image": cfg.TEST.DETECTIONS_PER_IMAGE,
            "caption_score_power": cfg.TEST.CAPTION_SCORE_POWER,
        }

    @property
    def needs_objects(self) -> bool:
        """Return whether the next call needs each image's detected objects."""
        resamples = self.resampler is not None and self.resampler.training
        return self.caption_head.reads_objects or resamples

    def forward(
        self,
        images: ImageList | None,
        features: Features,
        proposals: list[Instances],
        targets: list[Instances] | None = None,
        objects: Objects = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        """Return the proposals and the losses in training, and otherwise the ranked regions."""
        if self.training:
            assert targets is not None, "Training needs the true regions."
            return proposals, self._losses(features, proposals, targets, objects)
        detected = self.detect(features, proposals)
        probabilities = self._caption(features, detected, objects)
        for instances, probability in zip(detected, probabilities, strict=True):
            instances.scores = instances.scores * probability**self.caption_score_power
        return self.rank(detected), {}

    def forward_with_given_boxes(
        self, features: Features, instances: list[Instances], objects: Objects = None
    ) -> list[Instances]:
        """Add `pred_captions` to each of `pred_boxes`, which stay as they are and in their order.

        Where there are no `scores`, they become the captions' mean word probabilities.
        """
        probabilities = self._caption(features, instances, objects)
        for per_image, probability in zip(instances, probabilities, strict=True):
            if not per_image.has("scores"):
                per_image.scores = probability
        return instances

    def detect(self, features: Features, proposals: list[Instances]) -> list[Instances]:
        """Return the scored boxes that survive the second round of NMS. The RPN did the first."""
        by_image = [per_image.proposal_boxes.tensor for per_image in proposals]
        counts, sizes = [x.shape[0] for x in by_image], [x.image_size for x in proposals]
        if self.second_stage is None:
            logits, boxes = torch.cat([x.objectness_logits for x in proposals]), torch.cat(by_image)
        else:
            logits, boxes = self.second_stage.refine(self._maps(features), by_image, sizes)
        scores = logits.float().sigmoid()
        usable = Boxes(boxes).nonempty() & (scores > self.score_threshold)
        if self.soft_nms_sigma > 0:
            kept = self._after_soft_nms(boxes.split(counts), (scores * usable).split(counts))
        else:
            kept = self._after_nms(*(part.split(counts) for part in (boxes, scores, usable)))
        return [
            Instances(size, pred_boxes=Boxes(corners), scores=score)
            for size, (corners, score) in zip(sizes, kept, strict=True)
        ]

    def rank(self, detected: Sequence[Instances]) -> list[Instances]:
        """Return each image's captioned regions by falling score."""
        orders, scores = self._ranking(detected, padded([x.scores for x in detected], -1))
        ranked = [x[order[: len(x)]] for x, order in zip(detected, orders.cpu(), strict=True)]
        for instances, row in zip(ranked, scores, strict=True):
            instances.scores = row[: len(instances)]
        return ranked

    def _ranking(self, detected: Sequence[Instances], scores: Tensor) -> tuple[Tensor, Tensor]:
        """Return the order (B, R) of the regions, and their padded scores in that order."""
        scores, order = scores.sort(dim=1, descending=True, stable=True)
        return order, scores

    def regions_of(
        self, features: Features, instances: Sequence[Instances], objects: Objects
    ) -> Regions:
        """Return the `pred_boxes` of the instances as the caption head takes them."""
        boxes = [per_image.pred_boxes.tensor for per_image in instances]
        return self._regions(features, boxes, [x.image_size for x in instances], objects)

    def _regions(
        self, features: Features, boxes: Sequence[Tensor], sizes: ImageSizes, objects: Objects
    ) -> Regions:
        return Regions(self._maps(features), boxes, sizes, objects)

    def _maps(self, features: Features) -> list[Maps]:
        return [features[name] for name in self.in_features]

    def _losses(
        self,
        features: Features,
        proposals: list[Instances],
        targets: list[Instances],
        objects: Objects,
    ) -> dict[str, Tensor]:
        losses = self._caption_losses(features, proposals, targets, objects)
        return losses | self._box_losses(features, proposals, targets)

    def _caption_losses(
        self,
        features: Features,
        proposals: list[Instances],
        targets: list[Instances],
        objects: Objects,
    ) -> dict[str, Tensor]:
        head, min_iou = self.caption_head, self.caption_iou
        candidates = [per_image.proposal_boxes for per_image in proposals]
        sampled = [
            sample_caption_regions(*pair, count=self.captions_per_image, min_iou=min_iou)
            for pair in zip(targets, candidates, strict=True)
        ]
        swapped = blocked_pairs = None
        if self.resampler is not None and self.resampler.training:
            sampled = self.resampler(sampled, objects, targets, head.vocabulary)
            blocked_pairs = [same_caption_pairs(per_image) for per_image in sampled]
            if self.swap_features:
                replacing = [index for per_image in sampled for index in per_image.objects]
                swapped = torch.tensor(replacing, device=candidates[0].device)
            else:
                images = zip(sampled, candidates, strict=True)
                sampled = [loosen_replacements(*image, min_iou=min_iou) for image in images]
        if self.hide_overlapping:
            overlapping = [overlapping_pairs(x, self.nms_threshold) for x in sampled]
            pairs = zip(overlapping, blocked_pairs or overlapping, strict=True)
            blocked_pairs = [first | second.to(first) for first, second in pairs]
        boxes, sizes = [x.boxes for x in sampled], [truth.image_size for truth in targets]
        if captions := [caption for per_image in sampled for caption in per_image.captions]:
            regions = self._regions(features, boxes, sizes, objects)
            return head.loss(
                replace(regions, swapped=swapped, blocked_pairs=blocked_pairs), captions
            )
        # Distributed training waits for a gradient of every weight, from every process.
        return {"loss_caption": 0 * torch.stack([w.sum() for w in head.parameters()]).sum()}

    def _box_losses(
        self, features: Features, proposals: list[Instances], targets: list[Instances]
    ) -> dict[str, Tensor]:
        if self.second_stage is None:
            return {}
        plain = [
            Instances(x.image_size, gt_boxes=x.gt_boxes, gt_classes=_one_class(x.gt_boxes))
            for x in targets
        ]
        sampled = self.label_and_sample_proposals(proposals, plain)
        return self.second_stage.losses(self._maps(features), sampled, targets)

    def _after_nms(
        self, boxes: Sequence[Tensor], scores: Sequence[Tensor], usable: Sequence[Tensor]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        threshold, count = self.nms_threshold, self.regions_per_image
        for corners, score, flags in zip(boxes, scores, usable, strict=True):
            kept = best_boxes(corners, score, flags, threshold=threshold, count=count)
            yield corners[kept], score[kept]

    def _after_soft_nms(
        self, boxes: Sequence[Tensor], scores: Sequence[Tensor]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        limits: dict[str, Any] = {"threshold": self.nms_threshold, "count": self.regions_per_image}
        taken, lowered = soft_nms(
            padded(boxes), padded(scores), sigma=self.soft_nms_sigma, **limits
        )
        is_kept = lowered > max(self.score_threshold, 0)
        for index, corners in enumerate(boxes):
            places = is_kept[index].nonzero()[:, 0]
            yield corners[taken[index, places]], lowered[index, places]

    def _caption(
        self, features: Features, instances: list[Instances], objects: Objects
    ) -> Sequence[Tensor]:
        """Set `pred_captions`, and return each image's mean word probabilities (R,)."""
        head = self.caption_head
        captions, log_probability = self._generate(features, instances, objects)
        remaining, words = iter(captions), head.vocabulary.words if head.vocabulary else None
        for per_image in instances:
            per_image.pred_captions = Captions(islice(remaining, len(per_image)), words)
            if not per_image.has("pred_classes"):
                per_image.pred_classes = _one_class(per_image.pred_boxes)
        return log_probability.exp().split([len(per_image) for per_image in instances])

    def _generate(
        self, features: Features, instances: list[Instances], objects: Objects
    ) -> tuple[list[str], Tensor]:
        return self.caption_head.generate(self.regions_of(features, instances, objects))


def _pyramid(names: Sequence[str], available: dict[str, ShapeSpec]) -> list[ShapeSpec]:
    """Return the shapes of `names`, if they are one map or the levels of a pyramid in order."""
    shapes = [available[name] for name in names if name in available]
    in_order = all(
        (b.channels, b.stride) == (a.channels, 2 * a.stride) for a, b in pairwise(shapes)
    )
    if not (0 < len(shapes) == len(names) and in_order):
        raise InputError(
            f"MODEL.ROI_HEADS.IN_FEATURES is {list(names)}. Name one of the backbone's maps "
            f"{list(available)}, or several of one width whose strides double in turn."
        )
    return shapes


def _one_class(boxes: Boxes) -> Tensor:
    """Return class 0 for each box, since detectron2's samplers and evaluators ask for classes."""
    return torch.zeros(len(boxes), dtype=torch.long, device=boxes.device)

"""From the RPN's proposals to captioned regions."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec, nms
from detectron2.modeling import ROI_HEADS_REGISTRY, ROIHeads
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor

from ...errors import InputError
from ...layers import soft_nms
from ...structures import Captions, ObjectContext
from .caption_head import CaptionHead
from .dvfh import Resampler
from .sampling import loosen_replacements, sample_caption_regions, twins
from .second_stage import SecondStage

Objects = Sequence[ObjectContext] | None


@ROI_HEADS_REGISTRY.register()
class ETDCROIHeads(ROIHeads):
    @configurable
    def __init__(
        self,
        *,
        in_feature: str,
        caption_head: CaptionHead,
        second_stage: SecondStage | None,
        resampler: Resampler | None,
        swap_features: bool,
        captions_per_image: int,
        caption_iou: float,
        nms_threshold: float,
        soft_nms_sigma: float,
        score_threshold: float,
        regions_per_image: int,
        caption_score_power: float,
        **sampling: Any,
    ) -> None:
        """
        Args:
            sampling: the arguments of `ROIHeads`, which samples boxes for the second stage.
        """
        super().__init__(**sampling)
        self.in_feature = in_feature
        self.caption_head = caption_head
        self.second_stage = second_stage
        self.resampler = resampler
        self.swap_features = swap_features
        self.captions_per_image = captions_per_image
        self.caption_iou = caption_iou
        self.nms_threshold = nms_threshold
        self.soft_nms_sigma = soft_nms_sigma
        self.score_threshold = score_threshold
        self.regions_per_image = regions_per_image
        self.caption_score_power = caption_score_power

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        heads = cfg.MODEL.ROI_HEADS
        if len(heads.IN_FEATURES) != 1 or heads.IN_FEATURES[0] not in input_shape:
            raise InputError(
                f"MODEL.ROI_HEADS.IN_FEATURES is {heads.IN_FEATURES}. "
                f"ETDC reads exactly one of the backbone's maps: {list(input_shape)}."
            )
        dvfh, objects = cfg.MODEL.DVFH, cfg.MODEL.OBJECTS
        if dvfh.ENABLED and dvfh.SWAP_FEATURES and not (objects.IN_ENCODER and objects.CLASSIFIER):
            raise InputError(
                "MODEL.DVFH.SWAP_FEATURES needs MODEL.OBJECTS.IN_ENCODER and "
                "MODEL.OBJECTS.CLASSIFIER, whose features it swaps in."
            )
        shape = input_shape[heads.IN_FEATURES[0]]
        return super().from_config(cfg) | {
            "in_feature": heads.IN_FEATURES[0],
            "caption_head": CaptionHead(cfg, shape),
            "second_stage": SecondStage(cfg, shape) if cfg.MODEL.SECOND_STAGE.ENABLED else None,
            "resampler": Resampler(cfg) if dvfh.ENABLED else None,
            "swap_features": dvfh.ENABLED and dvfh.SWAP_FEATURES,
            "captions_per_image": cfg.MODEL.ETDC.CAPTIONS_PER_IMAGE,
            "caption_iou": cfg.MODEL.ETDC.CAPTION_IOU,
            "nms_threshold": heads.NMS_THRESH_TEST,
            "soft_nms_sigma": cfg.TEST.SOFT_NMS_SIGMA,
            "score_threshold": heads.SCORE_THRESH_TEST,
            "regions_per_image": cfg.TEST.DETECTIONS_PER_IMAGE,
            "caption_score_power": cfg.TEST.CAPTION_SCORE_POWER,
        }

    def forward(
        self,
        images: ImageList,
        features: dict[str, Tensor],
        proposals: list[Instances],
        targets: list[Instances] | None = None,
        objects: Objects = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        """In training the proposals and the losses; otherwise regions, by falling score."""
        maps = features[self.in_feature]
        if self.training:
            assert targets is not None, "Training needs the true regions."
            return proposals, self._losses(maps, proposals, targets, objects)
        found = self._detect(maps, proposals)
        for regions, probability in zip(found, self._caption(maps, found, objects), strict=True):
            regions.scores = regions.scores * probability**self.caption_score_power
        return [some[some.scores.argsort(descending=True, stable=True)] for some in found], {}

    def forward_with_given_boxes(
        self, features: dict[str, Tensor], instances: list[Instances], objects: Objects = None
    ) -> list[Instances]:
        """Add `pred_captions` to each of `pred_boxes`, which stay as they are and in their order.

        Where there are no `scores`, they become the captions' mean word probabilities.
        """
        probabilities = self._caption(features[self.in_feature], instances, objects)
        for regions, probability in zip(instances, probabilities, strict=True):
            if not regions.has("scores"):
                regions.scores = probability
        return instances

    def tcm_weights(
        self, features: dict[str, Tensor], found: Instances, objects: Objects
    ) -> Tensor:
        """(L, R, R) for the captioned regions of one image."""
        maps, boxes = features[self.in_feature], [found.pred_boxes.tensor]
        regions = self.caption_head.encode(maps, boxes, [found.image_size], objects)
        return self.caption_head.tcm_weights(regions, list(found.pred_captions))[0]

    def index(
        self, features: dict[str, Tensor], proposals: list[Instances], objects: Objects
    ) -> tuple[Instances, Tensor, Tensor]:
        """One image's regions, their input to the encoder, and their greedy captions' tokens."""
        maps, head = features[self.in_feature], self.caption_head
        (found,) = self._detect(maps, proposals)
        arguments = maps, [found.pred_boxes.tensor], [found.image_size], objects
        return found, head.merge(*arguments)[0], head.greedy(head.encode(*arguments)).tokens

    def _caption_loss(
        self, maps: Tensor, proposals: list[Instances], targets: list[Instances], objects: Objects
    ) -> Tensor:
        head = self.caption_head
        sampled = [
            sample_caption_regions(
                truth, some.proposal_boxes, count=self.captions_per_image, min_iou=self.caption_iou
            )
            for truth, some in zip(targets, proposals, strict=True)
        ]
        swapped = apart = None
        if self.resampler is not None:
            sampled = self.resampler(sampled, objects, targets, head.decoder.embedding.vocabulary)
            apart = [twins(some) for some in sampled]
            if self.swap_features:
                replacing = [index for some in sampled for index in some.objects]
                swapped = torch.tensor(replacing, device=maps.device)
            else:
                sampled = [
                    loosen_replacements(regions, some.proposal_boxes, min_iou=self.caption_iou)
                    for regions, some in zip(sampled, proposals, strict=True)
                ]
        boxes, sizes = [some.boxes for some in sampled], [truth.image_size for truth in targets]
        regions = head.encode(maps, boxes, sizes, objects, swapped, apart)
        return head.loss(regions, [caption for some in sampled for caption in some.captions])

    def _losses(
        self, maps: Tensor, proposals: list[Instances], targets: list[Instances], objects: Objects
    ) -> dict[str, Tensor]:
        losses = {"loss_caption": self._caption_loss(maps, proposals, targets, objects)}
        if self.second_stage is not None:
            plain = [
                Instances(truth.image_size, gt_boxes=truth.gt_boxes, gt_classes=_one_class(truth))
                for truth in targets
            ]
            sampled = self.label_and_sample_proposals(proposals, plain)
            losses |= self.second_stage.losses(maps, sampled, targets)
        return losses

    def _detect(self, maps: Tensor, proposals: list[Instances]) -> list[Instances]:
        """The second round of NMS. The RPN has done the first."""
        boxes: Sequence[Tensor] = [some.proposal_boxes.tensor for some in proposals]
        logits: Sequence[Tensor] = [some.objectness_logits for some in proposals]
        sizes = [some.image_size for some in proposals]
        if self.second_stage is not None:
            logits, boxes = self.second_stage.refine(maps, boxes, sizes)
        found = []
        for corners, logit, size in zip(boxes, logits, sizes, strict=True):
            regions = Instances(size, pred_boxes=Boxes(corners), scores=logit.float().sigmoid())
            regions = regions[
                regions.pred_boxes.nonempty() & (regions.scores > self.score_threshold)
            ]
            found.append(self._suppress(regions))
        return found

    def _suppress(self, regions: Instances) -> Instances:
        boxes, threshold, count = (
            regions.pred_boxes.tensor,
            self.nms_threshold,
            self.regions_per_image,
        )
        if self.soft_nms_sigma <= 0:
            return regions[nms(boxes, regions.scores, threshold)[:count]]
        kept, scores = soft_nms(
            boxes, regions.scores, sigma=self.soft_nms_sigma, threshold=threshold, count=count
        )
        regions = regions[kept]
        regions.scores = scores
        return regions[scores > self.score_threshold]

    def _caption(
        self, maps: Tensor, instances: list[Instances], objects: Objects
    ) -> Sequence[Tensor]:
        """Set `pred_captions`, and return each image's mean word probabilities (R,)."""
        boxes = [some.pred_boxes.tensor for some in instances]
        sizes = [some.image_size for some in instances]
        found = self.caption_head.search(self.caption_head.encode(maps, boxes, sizes, objects))
        vocabulary = self.caption_head.decoder.embedding.vocabulary
        counts = [len(some) for some in boxes]
        for regions, tokens in zip(instances, found.tokens.cpu().split(counts), strict=True):
            regions.pred_captions = Captions(
                map(vocabulary.decode, tokens.tolist()), vocabulary.words
            )
            if not regions.has("pred_classes"):
                regions.pred_classes = _one_class(regions)
        return found.log_probability.exp().split(counts)


def _one_class(regions: Instances) -> Tensor:
    """Regions have no classes, but detectron2's samplers and evaluators ask for them."""
    boxes = regions.gt_boxes if regions.has("gt_boxes") else regions.pred_boxes
    return torch.zeros(len(regions), dtype=torch.long, device=boxes.device)

"""A second look at the RPN's boxes, which the paper does not take."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.structures import Boxes, Instances, pairwise_iou
from fvcore.nn import giou_loss
from torch import Tensor, nn
from torch.nn import functional as F

from ...layers import ImageSizes
from .region_features import RegionFeatures

# The score is trained from 0 to 1 over these IoUs. They lie above the mAP's thresholds because a
# loose box that survives NMS is nearly always a second box on a region that is already taken.
_WORTHLESS_IOU, _PERFECT_IOU = 0.4, 0.85
# To move an edge outwards, the stage must see beyond it: by this share of the box on every side.
_MARGIN = 0.2
_BOX_LOSS_WEIGHT = 2.0


class SecondStage(nn.Module):
    @configurable
    def __init__(
        self,
        *,
        shape: ShapeSpec,
        resolution: int,
        width: int,
        box_weights: Sequence[float],
        passes: int = 1,
    ) -> None:
        super().__init__()
        self.features = RegionFeatures(
            shape=shape, resolution=resolution, width=width, geometry=True, margin=_MARGIN
        )
        self.passes = passes
        self.hidden = nn.Sequential(nn.ReLU(), nn.Linear(width, width), nn.ReLU())
        self.predictor = nn.Linear(width, 5)
        nn.init.normal_(self.predictor.weight, std=0.001)
        nn.init.zeros_(self.predictor.bias)
        self.transform = Box2BoxTransform(weights=tuple(box_weights))

    @classmethod
    def from_config(cls, cfg: CfgNode, shape: ShapeSpec) -> dict[str, Any]:
        return {
            "shape": shape,
            "resolution": cfg.MODEL.SECOND_STAGE.POOLER_RESOLUTION,
            "width": cfg.MODEL.SECOND_STAGE.WIDTH,
            "box_weights": cfg.MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS,
            "passes": cfg.MODEL.SECOND_STAGE.PASSES,
        }

    def forward(
        self, maps: Tensor, boxes: Sequence[Tensor], image_sizes: ImageSizes
    ) -> tuple[Tensor, Tensor]:
        """For the boxes of all images: score logits (N,) and refined boxes (N, 4)."""
        predicted = self.predictor(self.hidden(self.features(maps, boxes, image_sizes))).float()
        refined = self.transform.apply_deltas(predicted[:, 1:], torch.cat(list(boxes)))
        return predicted[:, 0], refined

    def refine(
        self, maps: Tensor, boxes: Sequence[Tensor], image_sizes: ImageSizes
    ) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        """Each image's logits and boxes after all passes, in which a region's boxes converge."""
        counts = [len(some) for some in boxes]
        for _ in range(max(self.passes, 1)):
            logits, refined = self(maps, boxes, image_sizes)
            boxes = [
                some.clamp(min=0).minimum(some.new_tensor([width, height, width, height]))
                for some, (height, width) in zip(refined.split(counts), image_sizes, strict=True)
            ]
        return logits.split(counts), boxes

    def losses(
        self, maps: Tensor, sampled: Sequence[Instances], truth: Sequence[Instances]
    ) -> dict[str, Tensor]:
        """
        Args:
            sampled: from `ROIHeads.label_and_sample_proposals`; class 0 is the foreground.
        """
        boxes = [some.proposal_boxes.tensor for some in sampled]
        logits, refined = self(maps, boxes, [some.image_size for some in sampled])

        pairs = zip(refined.detach().split([len(some) for some in boxes]), truth, strict=True)
        overlaps = [pairwise_iou(Boxes(some), true.gt_boxes) for some, true in pairs]
        best = torch.cat([F.pad(iou, (0, 1)).amax(1) for iou in overlaps])  # 0 with no true box
        worth = ((best - _WORTHLESS_IOU) / (_PERFECT_IOU - _WORTHLESS_IOU)).clamp(0, 1)
        score_loss = F.binary_cross_entropy_with_logits(logits, worth, reduction="sum")

        foreground = torch.cat([some.gt_classes for some in sampled]) == 0
        matched = torch.cat(
            [(s.gt_boxes if s.has("gt_boxes") else s.proposal_boxes).tensor for s in sampled]
        )
        box_loss = giou_loss(refined[foreground], matched[foreground], reduction="sum")
        return {
            "loss_box_score": score_loss / max(len(logits), 1),
            "loss_box_reg": _BOX_LOSS_WEIGHT * box_loss / foreground.sum().clamp(min=1),
        }

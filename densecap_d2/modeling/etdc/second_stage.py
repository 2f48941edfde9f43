"""Takes a second look at the RPN's boxes, which the paper does not take."""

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

from ...layers import ImageSizes, Maps, image_limits, pooling_order
from .region_features import RegionFeatures


class SecondStage(nn.Module):
    """Scores and refines boxes, in one pass or in several with the same weights."""

    @configurable
    def __init__(
        self,
        *,
        shapes: Sequence[ShapeSpec],
        resolution: int = 5,
        width: int = 512,
        box_weights: Sequence[float] = (10.0, 10.0, 5.0, 5.0),
        passes: int = 1,
        train_passes: int = 1,
        margin: float = 0.2,
        score_ious: Sequence[float] = (0.4, 0.85),
        refined_iou: float = 0.5,
        box_loss_weight: float = 2.0,
    ) -> None:
        super().__init__()
        self.features = RegionFeatures(
            shapes=shapes, resolution=resolution, width=width, geometry=True, margin=margin
        )
        self.passes = passes
        self.train_passes = train_passes
        self.score_ious = score_ious
        self.refined_iou = refined_iou
        self.box_loss_weight = box_loss_weight
        self.hidden = nn.Sequential(nn.ReLU(), nn.Linear(width, width), nn.ReLU())
        self.predictor = nn.Linear(width, 5)
        nn.init.normal_(self.predictor.weight, std=0.001)
        nn.init.zeros_(self.predictor.bias)
        self.transform = Box2BoxTransform(weights=tuple(box_weights))

    @classmethod
    def from_config(cls, cfg: CfgNode, shapes: Sequence[ShapeSpec]) -> dict[str, Any]:
        return {
            "shapes": shapes,
            "resolution": cfg.MODEL.SECOND_STAGE.POOLER_RESOLUTION,
            "width": cfg.MODEL.SECOND_STAGE.WIDTH,
            "box_weights": cfg.MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS,
            "passes": cfg.MODEL.SECOND_STAGE.PASSES,
            "train_passes": cfg.MODEL.SECOND_STAGE.TRAIN_PASSES,
            "margin": cfg.MODEL.SECOND_STAGE.MARGIN,
            "score_ious": cfg.MODEL.SECOND_STAGE.SCORE_IOUS,
            "refined_iou": cfg.MODEL.SECOND_STAGE.REFINED_IOU,
            "box_loss_weight": cfg.MODEL.SECOND_STAGE.BOX_LOSS_WEIGHT,
        }

    def forward(
        self, maps: Sequence[Maps], boxes: Sequence[Tensor], image_sizes: ImageSizes
    ) -> tuple[Tensor, Tensor]:
        """Return the score logits (N,) and the refined boxes (N, 4) of all images' boxes."""
        predicted = self.predictor(self.hidden(self.features(maps, boxes, image_sizes))).float()
        refined = self.transform.apply_deltas(predicted[:, 1:], torch.cat(list(boxes)))
        return predicted[:, 0], refined

    def refine(
        self, maps: Sequence[Maps], boxes: Sequence[Tensor], image_sizes: ImageSizes
    ) -> tuple[Tensor, Tensor]:
        """Return the logits (N,) and the boxes (N, 4) after all passes."""
        counts, corners = [per_image.shape[0] for per_image in boxes], torch.cat(list(boxes))
        limits, order = image_limits(boxes, image_sizes), pooling_order(boxes)
        corners = corners[order]
        for _ in range(max(self.passes, 1)):
            logits, corners = self(maps, corners.split(counts), image_sizes)
            corners = corners.clamp(min=0).minimum(limits)
        places = order.argsort()
        return logits[places], corners[places]

    def losses(
        self, maps: Sequence[Maps], sampled: Sequence[Instances], truth: Sequence[Instances]
    ) -> dict[str, Tensor]:
        """Return the losses of the scores and of the boxes.

        Args:
            sampled: from `ROIHeads.label_and_sample_proposals`; class 0 is the foreground.
        """
        boxes = [per_image.proposal_boxes.tensor for per_image in sampled]
        counts, sizes = (
            [len(per_image) for per_image in boxes],
            [per_image.image_size for per_image in sampled],
        )
        foreground = torch.cat([per_image.gt_classes for per_image in sampled]) == 0
        matched = torch.cat(
            [(s.gt_boxes if s.has("gt_boxes") else s.proposal_boxes).tensor for s in sampled]
        )
        worthless, perfect = self.score_ious
        score_losses, box_losses = [], []
        for _ in range(max(self.train_passes, 1)):
            logits, refined = self(maps, boxes, sizes)
            box_loss = giou_loss(refined[foreground], matched[foreground], reduction="sum")
            box_losses.append(self.box_loss_weight * box_loss / foreground.sum().clamp(min=1))

            best, matched = _closest(refined.detach().split(counts), truth)
            worth = ((best - worthless) / (perfect - worthless)).clamp(0, 1)
            score_loss = F.binary_cross_entropy_with_logits(logits, worth, reduction="sum")
            score_losses.append(score_loss / max(len(logits), 1))

            clipped = refined.detach().clamp(min=0).minimum(image_limits(boxes, sizes))
            boxes = list(clipped.split(counts))
            foreground = best >= self.refined_iou
        scale = len(box_losses) ** -0.5
        return {
            "loss_box_score": scale * torch.stack(score_losses).sum(),
            "loss_box_reg": scale * torch.stack(box_losses).sum(),
        }


def _closest(boxes: Sequence[Tensor], truth: Sequence[Instances]) -> tuple[Tensor, Tensor]:
    """Return each box's highest IoU with a true box (N,), and that true box (N, 4)."""
    overlaps, closest = [], []
    for per_image, true in zip(boxes, truth, strict=True):
        candidates = F.pad(true.gt_boxes.tensor, (0, 0, 0, 1))  # an image may have no true box
        best, index = pairwise_iou(Boxes(per_image), Boxes(candidates)).max(1)
        overlaps.append(best)
        closest.append(candidates[index])
    return torch.cat(overlaps), torch.cat(closest)

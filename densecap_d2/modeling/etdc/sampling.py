"""Chooses the regions that a training step captions."""

from typing import NamedTuple

import torch
from detectron2.structures import Boxes, Instances, pairwise_iou
from torch import Tensor


class Sampled(NamedTuple):
    """Holds the regions of one image that a step trains on.

    Attributes:
        boxes: (R, 4)
        objects: for each region, the object that replaced it; -1 for none.
        true_boxes: (R, 4), the labelled boxes that `boxes` were drawn around.
    """

    boxes: Tensor
    captions: list[str]
    objects: list[int]
    true_boxes: Tensor | None = None


def sample_caption_regions(
    truth: Instances, proposals: Boxes, *, count: int, min_iou: float
) -> Sampled:
    """Choose up to `count` true regions, then for each a box from which to caption it.

    The regions come first because many share a box. detectron2's `Matcher` would give all its
    proposals to the first of them, and the other phrases would never be trained on.

    Each box is drawn from the true one and the proposals at `min_iou` or above.
    """
    chosen = torch.randperm(len(truth), device=truth.gt_boxes.device)[:count]
    boxes = _draw_boxes(truth.gt_boxes[chosen], proposals, min_iou)
    return Sampled(
        boxes, list(truth.gt_captions[chosen]), [-1] * len(chosen), truth.gt_boxes.tensor[chosen]
    )


def loosen_replacements(sampled: Sampled, proposals: Boxes, *, min_iou: float) -> Sampled:
    """Draw the objects' boxes as all others are drawn, so that a tight box betrays nothing."""
    boxes, replaced = sampled.boxes.clone(), [index >= 0 for index in sampled.objects]
    if any(replaced):
        boxes[replaced] = _draw_boxes(Boxes(boxes[replaced]), proposals, min_iou)
    return sampled._replace(boxes=boxes)


def same_caption_pairs(sampled: Sampled) -> Tensor:
    """Return (R, R), true for the pairs to which re-sampling has given one caption.

    If TCM let them read each other, a neighbour with the same words would mean a rare word.
    """
    captions = torch.tensor([sampled.captions.index(text) for text in sampled.captions])
    replaced = torch.tensor(sampled.objects) >= 0
    return (captions[:, None] == captions) & (replaced[:, None] | replaced)


def overlapping_pairs(sampled: Sampled, nms_threshold: float) -> Tensor:
    """Return (R, R), true for the pairs that NMS would not both keep, as drawn or as labelled.

    They are mostly two phrases of one thing. TCM would read the answer from the other in training,
    and find no such neighbour at inference.
    """
    versions = [Boxes(boxes) for boxes in (sampled.boxes, sampled.true_boxes) if boxes is not None]
    return torch.stack([pairwise_iou(boxes, boxes) for boxes in versions]).amax(0) > nms_threshold


def _draw_boxes(exact: Boxes, proposals: Boxes, min_iou: float) -> Tensor:
    if not len(exact):
        return exact.tensor
    own = torch.eye(len(exact), dtype=torch.bool, device=exact.device)
    allowed = torch.cat([pairwise_iou(exact, proposals) >= min_iou, own], dim=1)
    candidates = torch.cat([proposals.tensor, exact.tensor])
    return candidates[torch.multinomial(allowed.float(), 1)[:, 0]]

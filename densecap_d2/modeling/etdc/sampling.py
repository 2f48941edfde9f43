from typing import NamedTuple

import torch
from detectron2.structures import Boxes, Instances, pairwise_iou
from torch import Tensor


class Sampled(NamedTuple):
    """The regions of one image that a step trains on.

    Attributes:
        boxes: (R, 4)
        objects: for each region, the object that replaced it; -1 for none.
    """

    boxes: Tensor
    captions: list[str]
    objects: list[int]


def sample_caption_regions(
    truth: Instances, proposals: Boxes, *, count: int, min_iou: float
) -> Sampled:
    """Choose up to `count` true regions, then for each a box from which to caption it.

    The regions come first because many share a box. detectron2's `Matcher` would give all its
    proposals to the first of them, and the other phrases would never be trained on.

    Each box is drawn from the true one and the proposals at `min_iou` or above.
    """
    device = truth.gt_boxes.device
    chosen = torch.randperm(len(truth), device=device)[:count]
    true_boxes = truth.gt_boxes[chosen]
    candidates = torch.cat([proposals.tensor, true_boxes.tensor])
    own = torch.eye(len(chosen), dtype=torch.bool, device=device)
    allowed = torch.cat([pairwise_iou(true_boxes, proposals) >= min_iou, own], dim=1)
    if len(chosen):
        true_boxes = Boxes(candidates[torch.multinomial(allowed.float(), 1)[:, 0]])
    return Sampled(true_boxes.tensor, list(truth.gt_captions[chosen]), [-1] * len(chosen))

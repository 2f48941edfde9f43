"""Gaussian Soft-NMS (Bodla et al. 2017)."""

import torch
from detectron2.structures import Boxes, pairwise_iou
from torch import Tensor


def soft_nms(
    boxes: Tensor, scores: Tensor, *, sigma: float, threshold: float, count: int
) -> tuple[Tensor, Tensor]:
    """Take the best box, scale the other scores by exp(-IoU^2 / sigma), and repeat.

    Args:
        boxes, scores: (R, 4) and (R,), positive.
        threshold: a box that overlaps a taken one by more is dropped, as in plain NMS.

    Returns:
        the indices of up to `count` boxes, and their falling scores.
    """
    overlaps = pairwise_iou(Boxes(boxes), Boxes(boxes))
    decays = ((-overlaps.square() / sigma).exp() * (overlaps <= threshold)).fill_diagonal_(0)
    taken = torch.empty(min(count, len(scores)), dtype=torch.long, device=scores.device)
    lowered = scores.new_empty(len(taken))
    for place in range(len(taken)):
        lowered[place], taken[place] = scores.max(0)
        scores = scores * decays[taken[place : place + 1]][0]
    return taken[lowered > 0], lowered[lowered > 0]

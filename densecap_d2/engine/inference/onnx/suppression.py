"""Gives the exporter a sort and an NMS that stop as soon as they have enough boxes."""

from typing import Any

import torch
from detectron2.layers import nms
from torch import Tensor
from torch.nn import functional as F


class _NMS(torch.autograd.Function):
    """Maps boxes (1, R, 4) and scores (1, 1, R) to rows (K, 3), which end in the kept indices."""

    @staticmethod
    def forward(ctx: Any, boxes: Tensor, scores: Tensor, count: int, threshold: float) -> Tensor:
        return F.pad(nms(boxes[0], scores[0, 0], threshold)[:count, None], (2, 0))

    @staticmethod
    def symbolic(graph: Any, boxes: Any, scores: Any, count: int, threshold: float) -> Any:
        limits = (graph.op("Constant", value_t=torch.tensor([x])) for x in (count, threshold))
        return graph.op("NonMaxSuppression", boxes, scores, *limits)


def best_scores(scores: Tensor, count: int) -> Any:
    """Trace `layers.best_scores`. ONNX's `TopK` is stable."""
    kept: Any = torch.as_tensor(scores.shape[1]).clamp(max=count)
    return scores.topk(kept, 1)


def limited_nms(
    boxes: Tensor, scores: Tensor, levels: Tensor | None, threshold: float, count: int
) -> Tensor:
    """Trace `layers.limited_nms`."""
    # ONNX has y first, and then compares x first, along which most photographs' boxes lie apart.
    boxes = boxes[:, [1, 0, 3, 2]]
    if levels is not None:  # This moves the levels away from each other.
        boxes = boxes + levels[:, None] * (F.pad(boxes.flatten(), (0, 1)).max() + 1)
    return _NMS.apply(boxes[None], scores[None, None], count, float(threshold))[:, 2]

"""Provides the operations on boxes: RoIAlign and Soft-NMS."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from detectron2.structures import Boxes, pairwise_iou
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import roi_align

from .loops import map_chunks, while_loop

_BOXES_AT_ONCE = 32  # keeps the half-pooled maps in the processor's cache


def pool_regions(maps: Tensor, boxes: Sequence[Tensor], *, size: int, stride: int) -> Tensor:
    """Pool each box as detectron2's "ROIAlignV2" does with an adaptive sampling ratio.

    This is RoIAlign (He et al. 2017). On a CPU it is computed by matrix products, which
    skip more of the map if the boxes are in order from left to right.

    Args:
        maps: (B, channels, height, width)
        boxes: for each image (R, 4), as corners in the image's pixels.

    Returns:
        (all boxes, size, size, channels)
    """
    if maps.device.type != "cpu":
        pooled = roi_align(maps, list(boxes), size, 1 / stride, aligned=True)
        return pooled.permute(0, 2, 3, 1)

    # torchvision's CPU kernel takes one thread and one channel at a time. Bilinear sampling and
    # averaging are both separable, so pooling is one product along the rows and one along columns.
    height, width = maps.shape[2:]
    corners = torch.cat(list(boxes)).float() / stride - 0.5
    counts = [per_image.shape[0] for per_image in boxes]
    rows = _bin_weights(corners[:, 1], corners[:, 3], size, height).to(maps).split(counts)
    columns = _bin_weights(corners[:, 0], corners[:, 2], size, width).to(maps).split(counts)
    parts = [
        map_chunks(partial(_pool, image.contiguous()), (by_row, by_column), _BOXES_AT_ONCE)
        for image, by_row, by_column in zip(maps.permute(0, 2, 3, 1), rows, columns, strict=True)
    ]
    return torch.cat(parts) if len(parts) > 1 else parts[0]


def _pool(image: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Pool a map (height, width, channels) by the bins' weights along its two axes."""
    used = (across.sum((0, 1)) > 0).int()
    first, stop = used.argmax(0), used.shape[0] - used.flip(0).argmax(0)
    half_pooled = down @ image[:, first:stop].flatten(1)
    return across[:, None, :, first:stop] @ half_pooled.unflatten(2, (-1, int(image.shape[2])))


def _bin_weights(start: Tensor, stop: Tensor, bins: int, cells: int) -> Tensor:
    """Return how much of each cell along one axis goes into each bin, as (R, bins, cells)."""
    bin_size = ((stop - start) / bins)[:, None, None]
    samples = bin_size.ceil()
    most: Any = F.pad(samples[:, 0, 0], (0, 1), value=1).max().long()  # It stays a tensor to trace.
    sample = torch.arange(most)
    offset = torch.arange(bins)[:, None] + (sample + 0.5) / samples.clamp(min=1)
    place = start[:, None, None] + offset * bin_size  # (R, bins, samples)
    share = ((sample < samples) & (place >= -1) & (place <= cells)) / samples.clamp(min=1)
    place = place.clamp(0, cells - 1)
    low = place.long()
    weights = start.new_zeros(start.shape[0], bins, cells)
    weights = weights.scatter_add(2, low, share * (1 - (place - low)))
    return weights.scatter_add(2, (low + 1).clamp(max=cells - 1), share * (place - low))


def soft_nms(
    boxes: Tensor, scores: Tensor, *, sigma: float, threshold: float, count: int
) -> tuple[Tensor, Tensor]:
    """Take the best box, scale the other scores by exp(-IoU^2 / sigma), and repeat.

    This is Gaussian Soft-NMS (Bodla et al. 2017).

    Args:
        boxes, scores: (R, 4) and (R,), positive.
        threshold: a box that overlaps a taken one by more is dropped, as in plain NMS.

    Returns:
        the indices of up to `count` boxes, and their falling scores.
    """
    # One more box, which is never taken, leaves something to compare where there are none.
    boxes, scores = F.pad(boxes, (0, 0, 0, 1)), F.pad(scores, (0, 1))
    overlaps = pairwise_iou(Boxes(boxes), Boxes(boxes))
    others = ~torch.eye(scores.shape[0], dtype=torch.bool, device=scores.device)
    decays = (-overlaps.square() / sigma).exp() * ((overlaps <= threshold) & others)

    def take_best(scores: Tensor, taken: Tensor, lowered: Tensor) -> tuple[Tensor, ...]:
        score, best = scores.max(0, keepdim=True)
        return scores * decays[best][0], torch.cat([taken, best]), torch.cat([lowered, score])

    start = scores, scores[:0].long(), scores[:0]
    _, taken, lowered = while_loop(lambda scores, *_: scores.max() > 0, take_best, start, count)
    return taken[lowered > 0], lowered[lowered > 0]

"""Provides the operations on boxes: RoIAlign and Soft-NMS."""

from collections.abc import Sequence

import torch
from detectron2.structures import Boxes, pairwise_iou
from torch import Tensor
from torchvision.ops import roi_align

_BOXES_AT_ONCE = 64  # keeps the half-pooled maps in the processor's cache


def pool_regions(maps: Tensor, boxes: Sequence[Tensor], *, size: int, stride: int) -> Tensor:
    """Pool each box as detectron2's "ROIAlignV2" does with an adaptive sampling ratio.

    This is RoIAlign (He et al. 2017). On a CPU it is computed by matrix products.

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
    _, channels, height, width = maps.shape
    corners = torch.cat(list(boxes)).float() / stride - 0.5
    counts = [len(per_image) for per_image in boxes]
    rows = _bin_weights(corners[:, 1], corners[:, 3], size, height).to(maps).split(counts)
    columns = _bin_weights(corners[:, 0], corners[:, 2], size, width).to(maps).split(counts)
    parts = []
    for image, by_row, by_column in zip(maps.permute(0, 2, 3, 1), rows, columns, strict=True):
        flat = image.reshape(height, width * channels)
        chunks = zip(by_row.split(_BOXES_AT_ONCE), by_column.split(_BOXES_AT_ONCE), strict=True)
        for down, across in chunks:
            half_pooled = (down @ flat).unflatten(2, (width, channels))
            parts.append(across[:, None] @ half_pooled)
    return torch.cat(parts)


def _bin_weights(start: Tensor, stop: Tensor, bins: int, cells: int) -> Tensor:
    """Return how much of each cell along one axis goes into each bin, as (R, bins, cells)."""
    bin_size = ((stop - start) / bins)[:, None, None]
    samples = bin_size.ceil()
    sample = torch.arange(int(samples.max().clamp(min=1)) if len(start) else 1)
    offset = torch.arange(bins)[:, None] + (sample + 0.5) / samples.clamp(min=1)
    place = start[:, None, None] + offset * bin_size  # (R, bins, samples)
    share = ((sample < samples) & (place >= -1) & (place <= cells)) / samples.clamp(min=1)
    place = place.clamp(0, cells - 1)
    low = place.long()
    weights = start.new_zeros(len(start), bins, cells)
    weights.scatter_add_(2, low, share * (1 - (place - low)))
    return weights.scatter_add_(2, (low + 1).clamp(max=cells - 1), share * (place - low))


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
    overlaps = pairwise_iou(Boxes(boxes), Boxes(boxes))
    decays = ((-overlaps.square() / sigma).exp() * (overlaps <= threshold)).fill_diagonal_(0)
    taken = torch.empty(min(count, len(scores)), dtype=torch.long, device=scores.device)
    lowered = scores.new_empty(len(taken))
    for place in range(len(taken)):
        lowered[place], taken[place] = scores.max(0)
        scores = scores * decays[taken[place : place + 1]][0]
    return taken[lowered > 0], lowered[lowered > 0]

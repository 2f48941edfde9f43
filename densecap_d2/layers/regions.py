"""Provides the operations on boxes: RoIAlign, NMS and Soft-NMS."""

from collections.abc import Sequence
from functools import partial
from math import gcd
from typing import Any

import torch
from detectron2.layers import batched_nms, cat, nms
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.overrides import wrap_torch_function
from torchvision.ops import roi_align

from .loops import ByRow, map_chunks, while_loop
from .maps import ImageSizes, Maps, blocks_of

# This keeps the half-pooled maps in the processor's cache. Matrix kernels take 6 or 12 rows a time.
_BOXES_AT_ONCE = 36
_BAND, _MOST_BANDS = 96, 2**20  # A band's width is in pixels.
_NARROW_MAP = 24  # With no more columns than these, skipping some saves less than it costs.


def image_indices(boxes: Sequence[Tensor]) -> Tensor:
    """Return the index (N,) of each box's image, for boxes that are given as (R, 4) for each."""
    if len(boxes) == 1:  # An exported model does not know R.
        return torch.zeros_like(boxes[0][:, 0], dtype=torch.long)
    return torch.repeat_interleave(torch.tensor([len(x) for x in boxes])).to(boxes[0].device)


def padded(by_image: Sequence[Tensor], value: float = 0) -> Tensor:
    """Return each image's rows (R, ...) as one tensor (B, most R, ...)."""
    return by_image[0][None] if len(by_image) == 1 else pad_sequence(list(by_image), True, value)


def image_limits(boxes: Sequence[Tensor], image_sizes: ImageSizes) -> Tensor:
    """Return the width, height, width and height (N, 4) of each box's image."""
    limits = boxes[0].new_tensor([[width, height, width, height] for height, width in image_sizes])
    return limits[image_indices(boxes)]


def pooling_order(boxes: Sequence[Tensor]) -> Tensor:
    """Return an order (N,) of each image's boxes in which neighbours cover like columns.

    The boxes go by bands of their left sides, and within those by their right sides, to and fro.
    """
    corners = torch.cat(list(boxes))
    bands = (corners[:, 0] / _BAND).long()
    order = (corners[:, 2] * (1 - bands % 2 * 2)).argsort()
    return order[(image_indices(boxes) * _MOST_BANDS + bands)[order].argsort(stable=True)]


def pool_regions(
    maps: Maps,
    boxes: Sequence[Tensor],
    *,
    size: int,
    stride: int,
    then: ByRow = lambda cells: cells,
) -> Tensor:
    """Pool each box as detectron2's "ROIAlignV2" does with an adaptive sampling ratio.

    This is RoIAlign (He et al. 2017). On a CPU it is computed by matrix products, which
    skip more of the map if the boxes are in `pooling_order`.

    Args:
        boxes: for each image (R, 4), as corners in the image's pixels.
        then: maps the cells (some boxes, size, size, channels) to the rows that are returned.
    """
    blocks = (
        _pool_block(block, boxes[images], size, stride, then) for block, images in blocks_of(maps)
    )
    pooled: Tensor = cat([part for parts in blocks for part in parts])
    return pooled


def _pool_block(
    maps: Tensor, boxes: Sequence[Tensor], size: int, stride: int, then: ByRow
) -> list[Tensor]:
    if maps.device.type != "cpu":
        pooled = roi_align(maps, list(boxes), size, 1 / stride, aligned=True)
        return [then(pooled.permute(0, 2, 3, 1))]

    # torchvision's CPU kernel takes one thread and one channel at a time. Bilinear sampling and
    # averaging are both separable, so pooling is one product along the rows and one along columns.
    height, width = maps.shape[2:]
    corners = torch.cat(list(boxes)).float() / stride - 0.5
    counts = [per_image.shape[0] for per_image in boxes]
    rows = _bin_weights(corners[:, 1], corners[:, 3], size, height).to(maps).split(counts)
    columns = _bin_weights(corners[:, 0], corners[:, 2], size, width).to(maps).split(counts)
    return [
        map_chunks(partial(_pool, image.contiguous()), (by_row, by_column), _BOXES_AT_ONCE, then)
        for image, by_row, by_column in zip(maps.permute(0, 2, 3, 1), rows, columns, strict=True)
    ]


def _pool(image: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Pool a map (height, width, channels) by the bins' weights along its two axes."""
    count, bins, channels = int(down.shape[0]), int(down.shape[1]), int(image.shape[2])
    # In halves, each of two cores goes on with the boxes that it began, which are in its cache.
    down = down.reshape(gcd(count, 2), -1, image.shape[0])
    if not (isinstance(image.shape[1], int) and image.shape[1] <= _NARROW_MAP):
        used = (across.sum((0, 1)) > 0).int()
        first, stop = used.argmax(0), used.shape[0] - used.flip(0).argmax(0)
        image, across = image[:, first:stop], across[:, :, first:stop]
    half_pooled = down @ image.flatten(1)[None, None]
    return across[:, None] @ half_pooled.view(count, bins, across.shape[2], channels)


def _bin_weights(start: Tensor, stop: Tensor, bins: int, cells: int) -> Tensor:
    """Return how much of each cell along one axis goes into each bin, as (R, bins, cells)."""
    bin_size = (stop - start) / bins
    samples = bin_size.ceil()
    most: Any = F.pad(samples, (0, 1), value=1).max().long()  # It stays a tensor to trace.
    box, sample = (torch.arange(most) < samples[:, None]).nonzero().unbind(1)
    samples, each_bin = samples[box], torch.arange(bins)[:, None]
    place = start[box] + (each_bin + (sample + 0.5) / samples) * bin_size[box]  # (bins, samples)
    share = ((place >= -1) & (place <= cells)) / samples
    place = place.clamp(0, cells - 1)
    low = place.long()
    targets = torch.stack([low, (low + 1).clamp(max=cells - 1)]) + (box * bins + each_bin) * cells
    shares = share * torch.stack([1 - (place - low), place - low])
    weights = start.new_zeros(start.shape[0] * bins * cells)
    return weights.scatter_add(0, targets.flatten(), shares.flatten()).view(-1, bins, cells)


@wrap_torch_function(lambda scores, count: (scores,))
def best_scores(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return up to `count` of each row's scores, the best first, and their indices."""
    ranked, indices = scores.sort(dim=1, descending=True, stable=True)
    return ranked[:, :count], indices[:, :count]


def best_boxes(
    boxes: Tensor,
    scores: Tensor,
    usable: Tensor,
    *,
    threshold: float,
    count: int,
    levels: Tensor | None = None,
) -> Tensor:
    """Return the indices of up to `count` of the `usable` boxes that survive NMS, the best first.

    Args:
        levels: (R,). If they are given, a box suppresses only those of its own level.
    """
    rows = usable.nonzero()[:, 0]
    levels = None if levels is None else levels[rows]
    kept: Tensor = limited_nms(boxes[rows], scores[rows], levels, threshold, count)
    return rows[kept]


@wrap_torch_function(lambda boxes, scores, *_: (boxes, scores))
def limited_nms(
    boxes: Tensor, scores: Tensor, levels: Tensor | None, threshold: float, count: int
) -> Tensor:
    """Return the first `count` indices that NMS keeps, within each level if those are given."""
    if levels is None:
        return nms(boxes, scores, threshold)[:count]
    return batched_nms(boxes, scores, levels, threshold)[:count]


def shared_areas(first: Tensor, second: Tensor) -> Tensor:
    """Return the area (...) that boxes (..., 4) have in common. The two are broadcast."""
    low, high = first[..., :2].maximum(second[..., :2]), first[..., 2:].minimum(second[..., 2:])
    sides = (high - low).clamp(min=0)
    return sides[..., 0] * sides[..., 1]


def soft_nms(
    boxes: Tensor, scores: Tensor, *, sigma: float, threshold: float, count: int
) -> tuple[Tensor, Tensor]:
    """Take each image's best box, scale its other scores by exp(-IoU^2 / sigma), and repeat.

    This is Gaussian Soft-NMS (Bodla et al. 2017).

    Args:
        boxes, scores: (B, R, 4) and (B, R). A box with a score of 0 is never taken.
        threshold: a box that overlaps a taken one by more is dropped, as in plain NMS.

    Returns:
        the indices (B, K) of up to `count` boxes, and their falling scores. Where an image has
        fewer than K, the last scores are 0.
    """
    # One more box, which is never taken, leaves something to compare where there are none.
    boxes, scores = F.pad(boxes, (0, 0, 0, 1)), F.pad(scores, (0, 1))
    areas = shared_areas(boxes, boxes)

    def take_best(scores: Tensor, taken: Tensor, lowered: Tensor) -> tuple[Tensor, ...]:
        score, best = scores.max(1, keepdim=True)
        shared = shared_areas(boxes, boxes.gather(1, best[:, :, None].expand(-1, -1, 4)))
        overlaps = torch.where(shared > 0, shared / (areas.gather(1, best) + areas - shared), 0.0)
        decays = ((-overlaps.square() / sigma).exp() * (overlaps <= threshold)).scatter(
            1, best, 0.0
        )
        return scores * decays, torch.cat([taken, best], 1), torch.cat([lowered, score], 1)

    start = scores, scores[:, :0].long(), scores[:, :0]
    _, taken, lowered = while_loop(lambda scores, *_: scores.max() > 0, take_best, start, count)
    return taken, lowered

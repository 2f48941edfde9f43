"""Handles the feature maps of images of several sizes, which are padded or kept in blocks."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

ImageSizes = Sequence[tuple[int, int]]
# A batch's maps are one (B, channels, height, width), or one such block for each shape of image.
Maps = Tensor | Sequence[Tensor]


def blocks_of(maps: Maps) -> Iterator[tuple[Tensor, slice]]:
    """Yield each block of maps, with the range of the batch's images that it holds."""
    if isinstance(maps, Tensor):
        yield maps, slice(None)
        return
    start = 0
    for block in maps:
        yield block, slice(start, start + len(block))
        start += len(block)


def inside_images(maps: Tensor, stride: int, image_sizes: ImageSizes | None) -> Tensor:
    """Return (B, 1, height, width), true on the cells of `maps` that are not all padding."""
    count, _, height, width = maps.shape
    if image_sizes is None:
        return maps.new_ones(count, 1, height, width, dtype=torch.bool)
    sizes = torch.tensor(image_sizes, device=maps.device)
    rows = torch.arange(height, device=maps.device) * stride < sizes[:, :1]
    columns = torch.arange(width, device=maps.device) * stride < sizes[:, 1:]
    return (rows[:, :, None] & columns[:, None])[:, None]


def mean_inside(maps: Tensor, inside: Tensor) -> Tensor:
    """Return each image's average over its own cells, as (B, channels)."""
    return (maps * inside).sum((2, 3), dtype=torch.float32) / inside.sum((2, 3))


class ChannelNorm(nn.LayerNorm):
    """Normalises each cell alone, so neither padding nor the batch enters its statistics."""

    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(maps.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ConvBlock(nn.Module):
    """Applies a convolution, a norm and a ReLU. Padding comes out as 0, like an image's border."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv = conv
        self.norm = ChannelNorm(conv.out_channels)

    def forward(self, maps: Tensor, inside: Tensor) -> Tensor:
        return self.norm(self.conv(maps)).relu() * inside

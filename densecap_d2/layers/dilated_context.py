"""The multi-scale contextual network (ACN, Eq. 8; the ASPP of Chen et al. 2017)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .maps import ConvBlock, mean_inside


class DilatedContext(nn.Module):
    """Parallel branches, joined: 1 x 1, a 3 x 3 at each dilation, and the image's average."""

    def __init__(self, in_channels: int, width: int, dilations: Sequence[int]) -> None:
        super().__init__()
        convs = [nn.Conv2d(in_channels, width, 1)]
        convs += [nn.Conv2d(in_channels, width, 3, padding=r, dilation=r) for r in dilations]
        self.branches = nn.ModuleList(map(ConvBlock, convs))
        self.pooled = ConvBlock(nn.Conv2d(in_channels, width, 1))
        self.out_channels = (len(convs) + 1) * width

    def forward(self, maps: Tensor, inside: Tensor) -> Tensor:
        """
        Args:
            maps: (B, in channels, height, width)
            inside: (B, 1, height, width), false on padding.
        """
        maps = maps * inside
        average = mean_inside(maps, inside)[:, :, None, None]
        found = [branch(maps, inside) for branch in self.branches]
        return torch.cat([*found, self.pooled(average, inside)], dim=1)

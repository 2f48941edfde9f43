"""Provides ACN's two layers of context: dilated branches and criss-cross attention."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .maps import ConvBlock, mean_inside


class DilatedContext(nn.Module):
    """Joins parallel branches: 1 x 1, a 3 x 3 at each dilation, and the image's average.

    It is the multi-scale contextual network (ACN, Eq. 8; the ASPP of Chen et al. 2017).
    """

    def __init__(self, in_channels: int, width: int, dilations: Sequence[int]) -> None:
        super().__init__()
        convs = [nn.Conv2d(in_channels, width, 1)]
        convs += [nn.Conv2d(in_channels, width, 3, padding=r, dilation=r) for r in dilations]
        self.branches = nn.ModuleList(map(ConvBlock, convs))
        self.pooled = ConvBlock(nn.Conv2d(in_channels, width, 1))
        self.out_channels = (len(convs) + 1) * width

    def forward(self, maps: Tensor, inside: Tensor) -> Tensor:
        """Return the branches' outputs, joined along the channels.

        Args:
            maps: (B, in channels, height, width)
            inside: (B, 1, height, width), false on padding.
        """
        # In the other layout oneDNN takes a kernel that a signal can make corrupt the heap.
        maps = (maps * inside).contiguous(memory_format=torch.channels_last)
        average = mean_inside(maps, inside)[:, :, None, None]
        outputs = [branch(maps, inside) for branch in self.branches]
        return torch.cat([*outputs, self.pooled(average, inside)], dim=1)


class CrissCrossAttention(nn.Module):
    """Lets each cell attend to its row and its column (ACN, Eq. 9 and 10; Huang et al. 2019).

    A second pass therefore reaches every cell.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, max(width // 8, 1))
        self.key = nn.Linear(width, max(width // 8, 1), bias=False)  # the softmax would cancel it
        self.value = nn.Linear(width, width)

    def forward(self, maps: Tensor, inside: Tensor) -> Tensor:
        """Map F to F' as in Eq. 10.

        Args:
            maps: (B, D, height, width)
            inside: (B, 1, height, width), false on padding.
        """
        cells = maps.permute(0, 2, 3, 1)
        queries, keys, values = self.query(cells), self.key(cells), self.value(cells)
        _, height, width, _ = cells.shape
        along_row = torch.einsum("byxd,byjd->byxj", queries, keys)
        along_column = torch.einsum("byxd,bixd->byxi", queries, keys)

        # The cell itself lies in both, and counts in its row alone. There even a padding cell
        # reads itself, since a softmax over nothing is NaN.
        real = inside[:, 0]
        same_column, same_row = (torch.eye(n, device=maps.device).bool() for n in (width, height))
        along_row = along_row.masked_fill(~(real[:, :, None] | same_column), -float("inf"))
        hidden = ~real.transpose(1, 2)[:, None] | same_row[:, None]
        along_column = along_column.masked_fill(hidden, -float("inf"))

        weights = torch.cat([along_row, along_column], dim=3).softmax(3).to(values.dtype)
        gathered = torch.einsum("byxj,byjd->byxd", weights[..., :width], values)
        gathered = gathered + torch.einsum("byxi,bixd->byxd", weights[..., width:], values)
        return (gathered.permute(0, 3, 1, 2) + maps) * inside

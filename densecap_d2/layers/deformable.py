"""Provides the deformable convolution (ACN, Eq. 6 and 7; Dai et al. 2017)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class DeformableConv(nn.Conv2d):
    """Convolves 3 x 3, and predicts where each tap reads. It starts as a plain convolution."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, 3, padding=1)
        self.offsets = nn.Conv2d(in_channels, 2 * 9, 3, padding=1)
        for parameter in self.offsets.parameters():
            nn.init.zeros_(parameter)

    def forward(self, maps: Tensor) -> Tensor:
        return deformable_conv(maps, self.offsets(maps), self.weight, self.bias)


def deformable_conv(maps: Tensor, offsets: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return l(q0), the sum over the taps qn of w(qn) k(q0 + qn + offset of qn); k = 0 outside.

    Args:
        maps: k, (B, channels, height, width).
        offsets: (B, 18, height, width): down and then across, for each tap, row by row.
        weight: (out channels, channels, 3, 3)
    """
    count, channels, height, width = maps.shape
    device = maps.device
    down, across = offsets.permute(0, 2, 3, 1).float().unflatten(3, (9, 2)).unbind(4)
    taps = torch.arange(9, device=device)
    y = down + (torch.arange(height, device=device)[:, None, None] + taps // 3 - 1)
    x = across + (torch.arange(width, device=device)[:, None] + taps % 3 - 1)
    rows, row_shares = _neighbours(y, height)  # (B, height, width, 9, 2)
    columns, column_shares = _neighbours(x, width)
    rows = rows + height * torch.arange(count, device=device).view(-1, 1, 1, 1, 1)

    # Eq. 7 is a weighted sum of four cells, which is what an embedding bag computes. It moves a
    # cell's channels together, where `grid_sample` and torchvision's kernel take one at a time.
    sampled = F.embedding_bag(
        (rows[..., None] * width + columns[..., None, :]).reshape(-1, 4),
        maps.permute(0, 2, 3, 1).reshape(-1, channels).float(),
        mode="sum",
        per_sample_weights=(row_shares[..., None] * column_shares[..., None, :]).reshape(-1, 4),
    )
    columns_of_taps = sampled.view(count, height, width, 9 * channels)
    return F.linear(columns_of_taps, weight.permute(0, 2, 3, 1).flatten(1), bias).permute(
        0, 3, 1, 2
    )


def _neighbours(places: Tensor, cells: int) -> tuple[Tensor, Tensor]:
    """Return the two cells around each place along one axis, and their shares; 0 outside."""
    low = places.detach().floor()
    indices = torch.stack([low, low + 1], dim=-1).long()
    shares = torch.stack([1 - (places - low), places - low], dim=-1)
    return indices.clamp(0, cells - 1), shares * ((indices >= 0) & (indices < cells))

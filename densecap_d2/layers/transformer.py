"""The Transformer's parts around attention (ETDC, Eq. 1; Vaswani et al. 2017)."""

import torch
from torch import Tensor, nn

from .kernels import Linear


class AddAndNorm(nn.Module):
    """phi(a, b) = LayerNorm(a + b), with dropout on the sublayer's output a."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.norm = nn.LayerNorm(width)

    def forward(self, update: Tensor, residual: Tensor) -> Tensor:
        return self.norm(self.dropout(update) + residual)


class FeedForward(nn.Sequential):
    """PF(x) = M2 max(0, M1 x + b1) + b2."""

    def __init__(self, width: int, hidden_width: int) -> None:
        super().__init__(
            Linear(width, hidden_width), nn.ReLU(inplace=True), Linear(hidden_width, width)
        )


def sine_positions(length: int, width: int, device: torch.device) -> Tensor:
    """(length, width): sines in the even columns and cosines in the odd ones."""
    rates = 10000.0 ** (-torch.arange(0, width, 2, device=device) / width)
    angles = torch.arange(length, device=device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)[:, :width]

from torch import Tensor, nn


class SpatialAttention(nn.Module):
    """g of Eq. 12: alpha = softmax(w . tanh(W_z Z + W_h guide)), and W_v (alpha . Z) + b."""

    def __init__(self, *, channels: int, width: int, attention_width: int) -> None:
        super().__init__()
        self.keys = nn.Linear(channels, attention_width)
        self.query = nn.Linear(width, attention_width, bias=False)
        self.score = nn.Linear(attention_width, 1, bias=False)
        self.value = nn.Linear(channels, width)

    def forward(self, guide: Tensor, cells: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        """
        Args:
            guide: (B * K, D), an image's K captions side by side.
            cells: Z, (B, cells, channels).
            keys: `self.keys(cells)`, which all words of all K captions share.

        Returns:
            the attended feature (B * K, D), and alpha (B * K, cells).
        """
        queries = self.query(guide).unflatten(0, (len(cells), -1))
        alpha = self.score((keys[:, None] + queries[:, :, None]).tanh_())[..., 0].softmax(2)
        return self.value(alpha @ cells).flatten(0, 1), alpha.flatten(0, 1)

"""Implements the visual encoder (Eq. 1)."""

from torch import Tensor, nn

from ...layers import AddAndNorm, FeedForward, MultiHeadAttention


class EncoderLayer(nn.Module):
    """Applies self-attention and a feed-forward network, each with a residual and a norm."""

    def __init__(self, *, width: int, feedforward_width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.attention = MultiHeadAttention(width, heads)
        self.after_attention = AddAndNorm(width, dropout)
        self.feedforward = FeedForward(width, feedforward_width)
        self.after_feedforward = AddAndNorm(width, dropout)

    def forward(self, tokens: Tensor, mask: Tensor | None) -> Tensor:
        omega = self.after_attention(self.attention(tokens, mask), tokens)
        return self.after_feedforward(self.feedforward(omega), omega)


class Encoder(nn.Module):
    """Stacks encoder layers."""

    def __init__(
        self, *, layers: int, width: int, feedforward_width: int, heads: int, dropout: float
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            EncoderLayer(
                width=width, feedforward_width=feedforward_width, heads=heads, dropout=dropout
            )
            for _ in range(layers)
        )

    def forward(self, tokens: Tensor, present: Tensor | None = None) -> list[Tensor]:
        """Encode each region's tokens on their own.

        Args:
            tokens: (N, 2 + O, D), for the N regions of all images.
            present: (N, 2 + O), false on padding; None if there is none.

        Returns:
            every layer's (N, 2 + O, D), since decoder layer l reads encoder layer l.
        """
        mask = None if present is None else present[:, None, None]
        outputs = []
        for layer in self.layers:
            tokens = layer(tokens, mask)
            outputs.append(tokens)
        return outputs

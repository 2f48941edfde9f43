"""Multi-head attention (ETDC, Eq. 2 and 3; Vaswani et al. 2017)."""

from torch import Tensor, nn

from ..errors import InputError
from .kernels import Linear, attention, linear


class MultiHeadAttention(nn.Module):
    """Projecting and attending are separate steps, so that callers can keep keys and values.

    Between them a tensor is (N, heads, T, D / heads).
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        if width % heads:
            raise InputError(f"A width of {width} cannot be split into {heads} attention heads.")
        self.width = width
        self.heads = heads
        self.qkv = Linear(width, 3 * width)
        self.out = Linear(width, width)
        # PyTorch's default would pass on a third of the signal, and the image is learned late.
        for projection in (self.qkv, self.out):
            nn.init.normal_(projection.weight, std=width**-0.5)

    def forward(self, tokens: Tensor, mask: Tensor | None = None) -> Tensor:
        """Self-attention over (N, T, D)."""
        return self.attend(*self.project(tokens), mask=mask)

    def project(self, tokens: Tensor) -> tuple[Tensor, ...]:
        """(N, T, D) to queries, keys and values."""
        return self._split(self.qkv(tokens))

    def queries(self, tokens: Tensor) -> Tensor:
        rows = slice(None, self.width)
        return self._split(linear(tokens, self.qkv.weight[rows], self.qkv.bias[rows]))[0]

    def keys_and_values(self, tokens: Tensor) -> tuple[Tensor, ...]:
        rows = slice(self.width, None)
        return self._split(linear(tokens, self.qkv.weight[rows], self.qkv.bias[rows]))

    def attend(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        *,
        mask: Tensor | None = None,
        causal: bool = False,
    ) -> Tensor:
        """
        Args:
            mask: broadcasts to (N, heads, queries, keys); true where a key may be read.

        Returns:
            (N, queries, D)
        """
        found = attention(queries, keys, values, mask, causal)
        return self.out(found.transpose(1, 2).flatten(2))

    def _split(self, projected: Tensor) -> tuple[Tensor, ...]:
        parts = projected.shape[-1] // self.width
        return projected.unflatten(2, (parts, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()


class KeyValueCache:
    """The keys and values of the words written so far, in memory that is set aside once."""

    def __init__(self, max_length: int) -> None:
        self._max_length = max_length
        self._length = 0
        self._stored: Tensor

    def append(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Add one word's (N, heads, 1, D / heads), and return those of all words."""
        if self._length == 0:
            count, heads, _, width = keys.shape
            self._stored = keys.new_empty(2, count, heads, self._max_length, width)
        self._stored[0, :, :, self._length] = keys[:, :, 0]
        self._stored[1, :, :, self._length] = values[:, :, 0]
        self._length += 1
        written = self._stored[:, :, :, : self._length]
        return written[0], written[1]

    def reorder(self, parents: Tensor) -> None:
        """Make row i continue what was row `parents[i]`."""
        written = self._stored[:, :, :, : self._length]
        written.copy_(written[:, parents])

from .attention import KeyValueCache, MultiHeadAttention
from .roi_align import pool_regions
from .transformer import AddAndNorm, FeedForward, sine_positions

__all__ = [
    "AddAndNorm",
    "FeedForward",
    "KeyValueCache",
    "MultiHeadAttention",
    "pool_regions",
    "sine_positions",
]

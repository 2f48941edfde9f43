from .attention import KeyValueCache, MultiHeadAttention
from .criss_cross import CrissCrossAttention
from .deformable import DeformableConv
from .dilated_context import DilatedContext
from .folded_norm import fold_frozen_norms
from .maps import ChannelNorm, ConvBlock, ImageSizes, inside_images, mean_inside
from .roi_align import pool_regions
from .transformer import AddAndNorm, FeedForward, sine_positions

__all__ = [
    "AddAndNorm",
    "ChannelNorm",
    "ConvBlock",
    "CrissCrossAttention",
    "DeformableConv",
    "DilatedContext",
    "FeedForward",
    "ImageSizes",
    "KeyValueCache",
    "MultiHeadAttention",
    "fold_frozen_norms",
    "inside_images",
    "mean_inside",
    "pool_regions",
    "sine_positions",
]

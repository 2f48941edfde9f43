"""Which building blocks do the models share?"""

from .context import CrissCrossAttention, DilatedContext
from .deformable import DeformableConv
from .kernels import tune_for_cpu
from .loops import map_chunks, while_loop
from .maps import ChannelNorm, ConvBlock, ImageSizes, Maps, blocks_of, inside_images, mean_inside
from .regions import (
    best_boxes,
    best_scores,
    image_indices,
    image_limits,
    limited_nms,
    padded,
    pool_regions,
    pooling_order,
    shared_areas,
    soft_nms,
)
from .transformer import (
    AddAndNorm,
    CrossAttention,
    FeedForward,
    MultiHeadAttention,
    masked_softmax,
    sine_positions,
)

__all__ = [
    "AddAndNorm",
    "ChannelNorm",
    "ConvBlock",
    "CrissCrossAttention",
    "CrossAttention",
    "DeformableConv",
    "DilatedContext",
    "FeedForward",
    "ImageSizes",
    "Maps",
    "MultiHeadAttention",
    "best_boxes",
    "best_scores",
    "blocks_of",
    "image_indices",
    "image_limits",
    "inside_images",
    "limited_nms",
    "map_chunks",
    "masked_softmax",
    "mean_inside",
    "padded",
    "pool_regions",
    "pooling_order",
    "shared_areas",
    "sine_positions",
    "soft_nms",
    "tune_for_cpu",
    "while_loop",
]

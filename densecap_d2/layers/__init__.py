"""Which building blocks do the models share?"""

from .context import CrissCrossAttention, DilatedContext
from .deformable import DeformableConv
from .kernels import Conv2d, Linear, linear, log_softmax_, tune_for_cpu
from .maps import ChannelNorm, ConvBlock, ImageSizes, inside_images, mean_inside
from .regions import pool_regions, soft_nms
from .transformer import AddAndNorm, FeedForward, KeyValueCache, MultiHeadAttention, sine_positions

__all__ = [
    "AddAndNorm",
    "ChannelNorm",
    "Conv2d",
    "ConvBlock",
    "CrissCrossAttention",
    "DeformableConv",
    "DilatedContext",
    "FeedForward",
    "ImageSizes",
    "KeyValueCache",
    "Linear",
    "MultiHeadAttention",
    "inside_images",
    "linear",
    "log_softmax_",
    "mean_inside",
    "pool_regions",
    "sine_positions",
    "soft_nms",
    "tune_for_cpu",
]

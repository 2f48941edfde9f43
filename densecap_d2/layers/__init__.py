"""Which building blocks do the models share?"""

from .attention import KeyValueCache, MultiHeadAttention
from .criss_cross import CrissCrossAttention
from .deformable import DeformableConv
from .dilated_context import DilatedContext
from .folded_norm import speed_up_layers
from .kernels import Conv2d, Linear, linear, log_softmax_
from .maps import ChannelNorm, ConvBlock, ImageSizes, inside_images, mean_inside
from .roi_align import pool_regions
from .soft_nms import soft_nms
from .transformer import AddAndNorm, FeedForward, sine_positions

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
    "speed_up_layers",
]

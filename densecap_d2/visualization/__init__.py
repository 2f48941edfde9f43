"""How are results shown to people?"""

from .attention import draw_attention_maps, draw_tcm_attention
from .canvas import encode_picture, require_room_for_picture, save_picture
from .plots import plot_average_precision, plot_word_histogram
from .regions import draw_crops, draw_regions, without_repeats

__all__ = [
    "draw_attention_maps",
    "draw_crops",
    "draw_regions",
    "draw_tcm_attention",
    "encode_picture",
    "plot_average_precision",
    "plot_word_histogram",
    "require_room_for_picture",
    "save_picture",
    "without_repeats",
]

"""How are results shown to people?"""

from .attention_maps import draw_attention_maps
from .plots import plot_average_precision, plot_word_histogram
from .regions import draw_regions, without_repeats
from .tcm import draw_tcm_attention

__all__ = [
    "draw_attention_maps",
    "draw_regions",
    "draw_tcm_attention",
    "plot_average_precision",
    "plot_word_histogram",
    "without_repeats",
]

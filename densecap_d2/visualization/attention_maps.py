"""Where the whole-image captioner looked for each word (ACN, Fig. 4)."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from .canvas import INK, contact_sheet, fitted, font, wrap

_SIDE = 260
_LINE = 26
_DARKEST = 0.15


def draw_attention_maps(
    pixels: NDArray[np.uint8], caption: str, maps: NDArray[np.float32]
) -> Image.Image:
    """A panel for each word, lit where the attention is.

    Args:
        maps: (words, rows, columns), each over the whole image.
    """
    photo, _ = fitted(pixels, _SIDE)
    panels = []
    for word, attention in zip(caption.split(), maps, strict=True):
        scaled = Image.fromarray((attention / attention.max()).astype(np.float32))
        light = np.asarray(scaled.resize(photo.size, Image.Resampling.BICUBIC)).clip(0, 1)
        lit = np.asarray(photo) * (_DARKEST + (1 - _DARKEST) * light[:, :, None])
        panel = Image.new("RGB", (_SIDE, photo.height + _LINE), "white")
        panel.paste(Image.fromarray(lit.astype(np.uint8)), (0, _LINE))
        ImageDraw.Draw(panel).text((0, 2), wrap(word, font(17), _SIDE)[0], INK, font(17))
        panels.append(panel)
    return contact_sheet(caption, panels)

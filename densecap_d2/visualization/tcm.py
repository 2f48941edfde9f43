"""Which regions TCM attended to at each word of one caption (ETDC, Fig. 9)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from .canvas import INK, PALETTE, contact_sheet, fitted, font, wrap

_SIDE = 340
_SHOWN = 3
_LINE = 20


def draw_tcm_attention(
    pixels: NDArray[np.uint8],
    boxes: Sequence[Sequence[float]],
    captions: Sequence[str],
    *,
    region: int,
    weights: NDArray[np.float32],
) -> Image.Image:
    """A panel for each word: the region in white, and the neighbours that it read most.

    Args:
        weights: (L, R), what `region` gave to each region as it chose each word.
    """
    photo, scale = fitted(pixels, _SIDE)
    corners = (np.reshape(boxes, (-1, 4)) * scale).tolist()
    panels = []
    for position, word in enumerate(captions[region].split()):
        panel = Image.new("RGB", (_SIDE, photo.height + (_SHOWN + 2) * _LINE + 8), "white")
        panel.paste(photo)
        pen = ImageDraw.Draw(panel)
        share, top = weights[position], photo.height + 4
        heading = f"“{word}”, reading itself {share[region]:.0%}"
        pen.text((0, top), wrap(heading, font(16), _SIDE)[0], INK, font(16))
        others = [other for other in np.argsort(-share) if other != region and share[other] > 0]
        for rank, other in enumerate(others[:_SHOWN]):
            # Attention is causal: it reads only what the neighbour had written by then.
            written = " ".join(captions[other].split()[:position]) or "(no word yet)"
            line = wrap(f"{share[other]:.0%}  {written}", font(14), _SIDE - _LINE)[0]
            y = top + (rank + 1) * _LINE + 4
            pen.rectangle((0, y + 2, 13, y + 15), PALETTE[rank])
            pen.text((_LINE, y), line, INK, font(14))
            pen.rectangle(corners[other], outline=PALETTE[rank], width=2 + round(6 * share[other]))
        pen.rectangle(corners[region], outline=INK, width=4)
        pen.rectangle(corners[region], outline="white", width=2)
        panels.append(panel)
    return contact_sheet(captions[region], panels)

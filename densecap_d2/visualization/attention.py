"""Draws what a model attended to at each word of a caption."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from .canvas import PALETTE, contact_sheet, resize_long_side
from .lettering import INK, draw_text, wrap

_MAP_SIDE = 260
_MAP_HEADING = 26
_DARKEST = 0.15
_TCM_SIDE = 340
_TCM_LINE = 20
_NEIGHBOURS_SHOWN = 3


def draw_attention_maps(
    pixels: NDArray[np.uint8], caption: str, maps: NDArray[np.float32]
) -> Image.Image:
    """Draw a panel for each word, lit where the whole-image captioner looked (ACN, Fig. 4).

    Args:
        maps: (words, rows, columns), each over the whole image.
    """
    photo, _ = resize_long_side(pixels, _MAP_SIDE)
    panels = []
    for word, attention in zip(caption.split(), maps, strict=True):
        scaled = Image.fromarray((attention / attention.max()).astype(np.float32))
        light = np.asarray(scaled.resize(photo.size, Image.Resampling.BICUBIC)).clip(0, 1)
        lit = np.asarray(photo) * (_DARKEST + (1 - _DARKEST) * light[:, :, None])
        panel = Image.new("RGB", (_MAP_SIDE, photo.height + _MAP_HEADING), "white")
        panel.paste(Image.fromarray(lit.astype(np.uint8)), (0, _MAP_HEADING))
        draw_text(panel, (0, 2), wrap(word, 17, _MAP_SIDE)[0], 17)
        panels.append(panel)
    return contact_sheet(caption, panels)


def draw_tcm_attention(
    pixels: NDArray[np.uint8],
    boxes: Sequence[Sequence[float]],
    captions: Sequence[str],
    *,
    region: int,
    weights: NDArray[np.float32],
) -> Image.Image:
    """Draw a panel for each word, with the neighbours that the region read most (ETDC, Fig. 9).

    Args:
        boxes: (R, 4) as x1, y1, x2, y2.
        region: the index of the region whose caption is explained. It is drawn in white.
        weights: (L, R), what `region` gave to each region as it chose each word.
    """
    photo, scale = resize_long_side(pixels, _TCM_SIDE)
    corners = (np.reshape(boxes, (-1, 4)) * scale).tolist()
    size = _TCM_SIDE, photo.height + (_NEIGHBOURS_SHOWN + 2) * _TCM_LINE + 8
    panels = []
    for position, word in enumerate(captions[region].split()):
        panel = Image.new("RGB", size, "white")
        panel.paste(photo)
        pen = ImageDraw.Draw(panel)
        share, top = weights[position], photo.height + 4
        heading = f"“{word}”, reading itself {share[region]:.0%}"
        draw_text(panel, (0, top), wrap(heading, 16, _TCM_SIDE)[0], 16)
        others = [other for other in np.argsort(-share) if other != region and share[other] > 0]
        for rank, other in enumerate(others[:_NEIGHBOURS_SHOWN]):
            # Attention is causal: it reads only what the neighbour had written by then.
            written = " ".join(captions[other].split()[:position]) or "(no word yet)"
            line = wrap(f"{share[other]:.0%} {written}", 14, _TCM_SIDE - _TCM_LINE)[0]
            y = top + (rank + 1) * _TCM_LINE + 4
            pen.rectangle((0, y + 2, 13, y + 15), PALETTE[rank])
            draw_text(panel, (_TCM_LINE, y), line, 14)
            pen.rectangle(corners[other], outline=PALETTE[rank], width=2 + round(6 * share[other]))
        pen.rectangle(corners[region], outline=INK, width=4)
        pen.rectangle(corners[region], outline="white", width=2)
        panels.append(panel)
    return contact_sheet(captions[region], panels)

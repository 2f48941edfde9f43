from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from .canvas import INK, PALETTE, contact_sheet, fitted, font, wrap

_SIDE = 220
_LINE = 18
_MARGIN = 0.15  # of the box, shown around it


def draw_crops(
    title: str, crops: Iterable[tuple[NDArray[np.uint8], Sequence[float], Sequence[str]]]
) -> Image.Image:
    """
    Args:
        crops: an image, a box in it as x, y, width, height, and two lines to put under it.
    """
    panels = []
    for pixels, (x, y, width, height), lines in crops:
        margin = _MARGIN * max(width, height) + 1
        left, top = max(int(x - margin), 0), max(int(y - margin), 0)
        crop = pixels[top : int(y + height + margin), left : int(x + width + margin)]
        photo, scale = fitted(crop, _SIDE)
        corners = scale * np.array([x - left, y - top, x - left + width, y - top + height])
        ImageDraw.Draw(photo).rectangle(corners.tolist(), outline=PALETTE[2], width=3)
        panel = Image.new("RGB", (_SIDE, _SIDE + 2 * _LINE + 4), "white")
        panel.paste(photo, (0, _SIDE - photo.height))
        for row, line in enumerate(lines):
            text = wrap(line, font(14), _SIDE)[0]
            ImageDraw.Draw(panel).text((0, _SIDE + 4 + row * _LINE), text, INK, font(14))
        panels.append(panel)
    return contact_sheet(title, panels, columns=5)

"""Colours and lettering for every picture. Text is drawn as it is, never parsed as markup."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

INK = (25, 25, 25)
# Bright enough for dark numbers, and far enough apart to tell ten boxes from each other.
PALETTE = (
    (255, 99, 99),
    (80, 200, 255),
    (255, 215, 50),
    (100, 225, 110),
    (235, 130, 255),
    (255, 160, 60),
    (70, 235, 210),
    (255, 175, 205),
    (175, 165, 255),
    (205, 235, 90),
)


@cache
def font(size: int) -> ImageFont.FreeTypeFont:
    """DejaVu Sans, which comes with matplotlib and so with detectron2."""
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)


def fitted(pixels: NDArray[np.uint8], long_side: int) -> tuple[Image.Image, float]:
    """The image with that long side, and the factor that it was scaled by."""
    scale = long_side / max(pixels.shape[:2])
    height, width = (max(round(side * scale), 1) for side in pixels.shape[:2])
    return Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC), scale


def wrap(text: str, lettering: ImageFont.FreeTypeFont, width: int) -> list[str]:
    """Lines no wider than `width` pixels, broken at spaces where there are any."""
    lines = [""]
    # A file's name may hold half a surrogate pair, which no font can be asked about.
    for word in text.encode(errors="replace").decode().split():
        if lettering.getlength(joined := f"{lines[-1]} {word}".lstrip()) <= width:
            lines[-1] = joined
            continue
        if lines[-1]:
            lines.append("")
        for letter in word:
            if lettering.getlength(lines[-1] + letter) > width:
                lines.append("")
            lines[-1] += letter
    return lines


def contact_sheet(title: str, panels: Sequence[Image.Image], columns: int = 4) -> Image.Image:
    """Panels of one size in rows, under a title."""
    gap, line = 12, 26
    columns = min(columns, len(panels))
    width, height = panels[0].width + gap, panels[0].height + gap
    lines = wrap(title, font(20), columns * width - gap)
    top = 2 * gap + line * len(lines)
    rows = -(-len(panels) // columns)
    sheet = Image.new("RGB", (gap + columns * width, top + rows * height), "white")
    for index, text in enumerate(lines):
        ImageDraw.Draw(sheet).text((gap, gap + index * line), text, INK, font(20))
    for index, panel in enumerate(panels):
        row, column = divmod(index, columns)
        sheet.paste(panel, (gap + column * width, top + row * height))
    return sheet

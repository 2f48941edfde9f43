"""Holds what all pictures share: colours, scaling, the contact sheet, and saving."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..errors import InputError
from ..storage.files import StrPath
from ..storage.outputs import require_replaceable, write_output
from .lettering import draw_text, wrap

# These are bright enough for dark numbers, and far enough apart to tell ten boxes from each other.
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


def resize_long_side(pixels: NDArray[np.uint8], long_side: int) -> tuple[Image.Image, float]:
    """Return the image scaled to that long side, and the factor that it was scaled by."""
    scale = long_side / max(pixels.shape[:2])
    height, width = (max(round(side * scale), 1) for side in pixels.shape[:2])
    return Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC), scale


def contact_sheet(title: str, panels: Sequence[Image.Image], columns: int = 4) -> Image.Image:
    """Arrange panels of one size in rows, under a title."""
    gap, line_height = 12, 26
    columns = min(columns, len(panels))
    width, height = panels[0].width + gap, panels[0].height + gap
    lines = wrap(title, 20, columns * width - gap)
    top = 2 * gap + line_height * len(lines)
    rows = -(-len(panels) // columns)
    sheet = Image.new("RGB", (gap + columns * width, top + rows * height), "white")
    for index, line in enumerate(lines):
        draw_text(sheet, (gap, gap + index * line_height), line, 20)
    for index, panel in enumerate(panels):
        row, column = divmod(index, columns)
        sheet.paste(panel, (gap + column * width, top + row * height))
    return sheet


def require_room_for_picture(path: Path, command: str, *, inputs: Iterable[StrPath] = ()) -> None:
    """Refuse before the work whatever `save_picture` would refuse after it, and any input."""
    require_replaceable([path], command, inputs=inputs)
    _format_of(path)


def save_picture(picture: Image.Image, path: Path, command: str, *, force: bool = False) -> None:
    """Write a picture as the output of a command. The arguments are those of `write_output`."""
    with write_output(path, command, force=force) as stream:
        stream.write(encode_picture(picture, path))


def encode_picture(picture: Image.Image, path: Path, **options: Any) -> bytes:
    """Return a picture in the format that the path's ending names, given Pillow's `options`."""
    # Given a file, Pillow writes past Python, and takes a write that was cut short for a whole one.
    encoded = io.BytesIO()
    picture.save(encoded, _format_of(path), **options)
    return encoded.getvalue()


def _format_of(path: Path) -> str:
    image_format = Image.registered_extensions().get(path.suffix.lower(), "")
    if image_format not in Image.SAVE:
        raise InputError(f"{path} cannot be written: its ending names no format. Use .png or .jpg.")
    return image_format

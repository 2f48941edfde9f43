"""Tells the previews and pictures that `densecap predict` wrote from files that others put there.

Each has its own name in its JPEG comment, so a copy under another name is its maker's to keep.
"""

import io
import os
import re
from functools import cache
from pathlib import Path

from PIL import Image, JpegImagePlugin

# A folder with this file holds our pictures. The first release left it empty, and signed none.
OUTPUT_MARK = ".densecap"
_UNSIGNED_SIDE, _UNSIGNED_MARGIN = 640, 384


def signature(path: Path) -> bytes:
    """Return the JPEG comment that marks the picture at `path` as ours."""
    return b"densecap_d2 wrote " + os.fsencode(path.name)


def has_unsigned_pictures(folder: Path) -> bool:
    """Return whether the first release was the last to finish writing into a folder of pictures."""
    return (folder / OUTPUT_MARK).is_file() and not (folder / OUTPUT_MARK).stat().st_size


def is_own_picture(path: Path) -> bool:
    """Return whether `densecap predict`, of this or the first release, wrote the file."""
    if path.suffix != ".jpg" or path.is_symlink() or not path.is_file():
        return False
    pattern = r"[0-9a-f]{16}" if path.parent.name == "previews" else r"[0-9]+_[\w.-]+"
    may_be_unsigned = bool(re.fullmatch(pattern, path.stem)) and has_unsigned_pictures(path.parent)
    try:
        with path.open("rb") as file:
            image = JpegImagePlugin.JpegImageFile(file)
            if image.info.get("comment") == signature(path):
                return True
            return may_be_unsigned and _has_first_releases_form(image, path.parent.name)
    except (OSError, SyntaxError):
        return False


def _has_first_releases_form(image: JpegImagePlugin.JpegImageFile, folder: str) -> bool:
    """Compare the header alone, since that release could leave a file cut short."""
    if [segment for segment, _ in image.applist] != ["APP0"]:
        return False
    if folder == "previews":
        return image.quantization == _quantization(85) and max(image.size) <= _UNSIGNED_SIDE
    photo_width = image.width - _UNSIGNED_MARGIN
    fits = photo_width == _UNSIGNED_SIDE or 0 < photo_width < _UNSIGNED_SIDE <= image.height
    unsampled = JpegImagePlugin.get_sampling(image) == 0
    return fits and unsampled and image.quantization == _quantization(92)


@cache
def _quantization(quality: int) -> dict[int, list[int]]:
    encoded = io.BytesIO()
    Image.new("RGB", (1, 1)).save(encoded, "JPEG", quality=quality)
    encoded.seek(0)
    return JpegImagePlugin.JpegImageFile(encoded).quantization

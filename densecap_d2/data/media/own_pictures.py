"""Tells the previews and pictures that `densecap predict` wrote from files that others put there.

There can be very many, so they have no receipts. Each has its own name in its JPEG comment, and a
copy under another name is therefore its maker's to keep.
"""

import os
from pathlib import Path

from PIL import JpegImagePlugin

OUTPUT_MARK = ".densecap"  # A folder with this file holds such pictures.


def signature(path: Path) -> bytes:
    """Return the JPEG comment that marks the picture at `path` as ours."""
    return b"densecap_d2 wrote " + os.fsencode(path.name)


def is_own_picture(path: Path) -> bool:
    """Return whether `densecap predict` wrote the file."""
    if path.suffix != ".jpg" or path.is_symlink() or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return bool(JpegImagePlugin.JpegImageFile(file).info.get("comment") == signature(path))
    except (OSError, SyntaxError):
        return False

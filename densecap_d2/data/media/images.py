"""Reads an image file as a viewer shows it. It is the package's one image reader."""

import importlib
import io
import threading
from contextlib import suppress
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ...errors import InputError
from ...storage.files import StrPath

MAX_PIXELS = 250_000_000
_PILLOW_LIMIT_LOCK = threading.Lock()


class ImageError(InputError):
    """An image or a video cannot be used.

    Attributes:
        reason: "missing_image", "corrupt_image", "oversized_image" or "wrong_size".
    """

    def __init__(self, message: str, reason: str = "corrupt_image") -> None:
        super().__init__(message)
        self.reason = reason


def read_image(path: StrPath | bytes, channel_order: str = "RGB") -> NDArray[np.uint8]:
    """Read an image as a viewer shows it: upright, 8 bits a channel, white behind transparency.

    Several threads may call it at once, and they decode in parallel.

    Args:
        path: a file's path, or the bytes of such a file.
        channel_order: "RGB" or "BGR".

    Returns:
        (height, width, 3)
    """
    name = "the image's bytes" if isinstance(path, bytes) else path
    _register_phone_formats()
    try:
        try:
            pixels = _decode(path)
        except (Image.DecompressionBombError, Image.DecompressionBombWarning):
            pixels = _decode_beyond_pillows_limit(path)
    except FileNotFoundError:
        raise ImageError(f"{name}: the image does not exist.", "missing_image") from None
    except UnidentifiedImageError:
        raise ImageError(f"{name}: the file is empty or not an image.") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        problem = f"{name}: the image has more than {MAX_PIXELS:,} pixels, the limit."
        raise ImageError(problem, "oversized_image") from None
    except Exception as error:  # On a damaged file, Pillow's decoders raise errors of many kinds.
        cause = getattr(error, "strerror", None) or str(error).strip()
        raise ImageError(f"{name}: the image cannot be read ({cause}).") from None
    return in_order(pixels, channel_order)


def read_size(path: StrPath) -> tuple[int, int]:
    """Return the height and width that `read_image` would give, from the header where it can."""
    _register_phone_formats()
    with suppress(Exception), Image.open(path) as image:  # `read_image` names any fault.
        is_turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.width, image.height) if is_turned else (image.height, image.width)
    height, width, _ = read_image(path).shape
    return height, width


def in_order(rgb: NDArray[np.uint8], channel_order: str) -> NDArray[np.uint8]:
    """Return RGB pixels with their channels in `channel_order`, which is "RGB" or "BGR"."""
    if channel_order not in ("RGB", "BGR"):
        raise InputError(f'INPUT.FORMAT is "{channel_order}". Use "RGB" or "BGR".')
    return rgb if channel_order == "RGB" else rgb[:, :, ::-1]


def to_pixels(image: Image.Image) -> NDArray[np.uint8]:
    """Return a PIL image of any mode as upright RGB pixels, in the shape (height, width, 3)."""
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:  # An upright image needs no copy.
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # `convert` would clip these to white, or to black.
        values = np.nan_to_num(np.asarray(image)).clip(min=0)
        top = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        image = Image.fromarray((values * (255 / max(top, values.max()))).round().astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


@cache
def _register_phone_formats() -> None:
    """Add HEIC and AVIF to Pillow. This waits for the first read, so an import changes nothing."""
    importlib.import_module("pillow_avif")
    importlib.import_module("pillow_heif").register_heif_opener()


def _decode(path: StrPath | bytes) -> NDArray[np.uint8]:
    with Image.open(io.BytesIO(path) if isinstance(path, bytes) else path) as image:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        return to_pixels(image)


def _decode_beyond_pillows_limit(path: StrPath | bytes) -> NDArray[np.uint8]:
    """Decode an image that Pillow has refused for its size, such as a phone's 200 megapixels.

    Pillow's limit is a global, with no argument in its place. So it is raised for such an image
    alone, and the lock sees that it is put back. No other image waits for the lock.
    """
    with _PILLOW_LIMIT_LOCK:
        before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
        try:
            return _decode(path)
        finally:
            Image.MAX_IMAGE_PIXELS = before

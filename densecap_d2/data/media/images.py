"""The package's one image reader."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from ...errors import InputError
from ...storage.files import StrPath

MAX_PIXELS = 250_000_000
_LIMIT_LOCK = threading.Lock()


class ImageError(InputError):
    """An image that cannot be used.

    Attributes:
        reason: "missing_image", "corrupt_image", "oversized_image" or "wrong_size".
    """

    def __init__(self, message: str, reason: str = "corrupt_image") -> None:
        super().__init__(message)
        self.reason = reason


def read_image(path: StrPath, channel_order: str = "RGB") -> NDArray[np.uint8]:
    """Read an image as a viewer shows it: upright, 8 bits a channel, white behind transparency.

    Args:
        channel_order: "RGB" or "BGR".

    Returns:
        (height, width, 3)
    """
    try:
        with _our_limit(), Image.open(path) as opened:
            pixels = to_pixels(opened)
    except FileNotFoundError:
        raise ImageError(f"{path}: the image does not exist.", "missing_image") from None
    except UnidentifiedImageError:
        raise ImageError(f"{path}: the file is empty or not an image.") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        problem = f"{path}: the image has more than {MAX_PIXELS:,} pixels, the limit."
        raise ImageError(problem, "oversized_image") from None
    except Exception as error:  # on a damaged file, Pillow's decoders raise errors of many kinds
        raise ImageError(f"{path}: the image cannot be read ({error}).") from None
    return in_order(pixels, channel_order)


def in_order(rgb: NDArray[np.uint8], channel_order: str) -> NDArray[np.uint8]:
    if channel_order not in ("RGB", "BGR"):
        raise InputError(f'INPUT.FORMAT is "{channel_order}". Use "RGB" or "BGR".')
    return rgb if channel_order == "RGB" else rgb[:, :, ::-1]


def to_pixels(image: Image.Image) -> NDArray[np.uint8]:
    """(height, width, 3), RGB."""
    if image.getexif().get(0x0112, 1) != 1:  # upright already, it need not be copied
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # `convert` would clip these to white, or to black
        values = np.nan_to_num(np.asarray(image)).clip(min=0)
        top = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        image = Image.fromarray((values * (255 / max(top, values.max()))).round().astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


@contextmanager
def _our_limit() -> Iterator[None]:
    """Pillow's own limit would refuse a phone's 200 megapixels. It is global, so put it back."""
    with _LIMIT_LOCK, warnings.catch_warnings():
        warnings.simplefilter("error", Image.DecompressionBombWarning)
        before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = before

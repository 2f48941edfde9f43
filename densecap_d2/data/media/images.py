"""Reads an image file as a viewer shows it. It is the package's one image reader."""

import importlib
import io
import logging
import re
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, ImageSequence, TiffImagePlugin, UnidentifiedImageError

from ...errors import InputError
from ...storage.files import StrPath
from .colours import CodePoints, from_code_points, from_profile

logger = logging.getLogger(__name__)

Read = TypeVar("Read")

MAX_PIXELS = 250_000_000
_JPEG_XL_STARTS = (b"\xff\x0a", b"\0\0\0\x0cJXL ")
# Pillow passes over AVIF's "colr" box and PNG's "cICP" chunk. An AVIF's first is its main image's.
_CODE_POINTS = {
    "AVIF": re.compile(rb"colr(?:nclx\0(.)\0(.)|prof|rICC)", re.DOTALL),
    "PNG": re.compile(rb"\0\0\0\x04cICP(.)(.)|IDAT", re.DOTALL),
}
_HEADER_BYTES = 2**16
_PILLOW_LIMIT_LOCK = threading.Lock()
_LARGE_PIXELS = 50_000_000  # To bound the memory, larger images are decoded one at a time.
_LARGE_LOCK = threading.Lock()


class ImageError(InputError):
    """An image or a video cannot be used.

    Attributes:
        reason: "missing_image", "corrupt_image", "oversized_image" or "wrong_size".
    """

    def __init__(self, message: str, reason: str = "corrupt_image") -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True)
class Photo:
    """Holds an image's RGB pixels, which may be fewer than its own `size` of height and width."""

    pixels: NDArray[np.uint8]
    size: tuple[int, int]

    @classmethod
    def of(cls, pixels: NDArray[np.uint8]) -> "Photo":
        """Return the photo of pixels that have not been reduced."""
        return cls(pixels, (pixels.shape[0], pixels.shape[1]))


def read_image(path: StrPath | bytes, channel_order: str = "RGB") -> NDArray[np.uint8]:
    """Read an image as a viewer shows it: upright, in 8-bit sRGB, with white behind transparency.

    Several threads may call it at once, and they decode in parallel.

    Args:
        path: a file's path, or the bytes of such a file.
        channel_order: "RGB" or "BGR".

    Returns:
        (height, width, 3)
    """
    return in_order(read_photo(path).pixels, channel_order)


def read_photo(path: StrPath | bytes, side: int = MAX_PIXELS) -> Photo:
    """Read an image as `read_image` does, reduced as far as leaves its long side at least `side`.

    A JPEG is decoded at a half, a quarter or an eighth of its size, which saves time and memory.
    """

    def read(image: Image.Image) -> Photo:
        width, height = image.size
        factor = max(1, max(width, height) // side)
        image.draft(None, (max(1, width // factor), max(1, height // factor)))
        is_drafted = image.size != (width, height)
        size = (width, height) if is_drafted and _is_turned(image) else (height, width)
        with _LARGE_LOCK if image.width * image.height > _LARGE_PIXELS else nullcontext():
            photo = Photo.of(to_pixels(image))
        if _has_more_pictures(image):
            part = "page" if image.format == "TIFF" else "frame"
            logger.warning(
                "%s has several %ss, and only one %s was read.", _name_of(path), part, part
            )
        pixels = photo.pixels
        if (factor := max(photo.size) // side) > 1:
            pixels = np.array(Image.fromarray(pixels).reduce(factor))
        return Photo(pixels, size if is_drafted else photo.size)

    return read_with(path, read)


def read_with(path: StrPath | bytes, read: Callable[[Image.Image], Read]) -> Read:
    """Return what `read` takes from an opened image, or raise an `ImageError` with the cause."""
    name = _name_of(path)
    _register_phone_formats()
    try:
        try:
            return _decode(path, read)
        except (Image.DecompressionBombError, Image.DecompressionBombWarning):
            return _decode_beyond_pillows_limit(path, read)
    except FileNotFoundError:
        raise ImageError(f"{name}: the image does not exist.", "missing_image") from None
    except UnidentifiedImageError:
        raise ImageError(f"{name}: the file is empty or not an image.") from None
    except MemoryError:
        raise ImageError(f"{name}: the image does not fit in memory.", "oversized_image") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        problem = f"{name}: the image has more than {MAX_PIXELS:,} pixels, the limit."
        raise ImageError(problem, "oversized_image") from None
    except Exception as error:  # On a damaged file, Pillow's decoders raise errors of many kinds.
        cause = getattr(error, "strerror", None) or str(error).strip()
        raise ImageError(f"{name}: the image cannot be read ({cause}).") from None


def read_size(path: StrPath) -> tuple[int, int]:
    """Return the height and width that `read_image` would give, from the header where it can."""
    _register_phone_formats()
    with suppress(Exception), Image.open(path) as image:  # `read_image` names any fault.
        is_turned = _is_turned(image)
        width, height = image.size
        if isinstance(image, TiffImagePlugin.TiffImageFile):  # Its `size` may be turned already.
            width, height = (
                image.tag_v2[tag] for tag in (ExifTags.Base.ImageWidth, ExifTags.Base.ImageLength)
            )
        return (width, height) if is_turned else (height, width)
    height, width, _ = read_image(path).shape
    return height, width


def in_order(rgb: NDArray[np.uint8], channel_order: str) -> NDArray[np.uint8]:
    """Return RGB pixels with their channels in `channel_order`, which is "RGB" or "BGR"."""
    if channel_order not in ("RGB", "BGR"):
        raise InputError(f'INPUT.FORMAT is "{channel_order}". Use "RGB" or "BGR".')
    return rgb if channel_order == "RGB" else rgb[:, :, ::-1]


def to_pixels(image: Image.Image) -> NDArray[np.uint8]:
    """Return a PIL image of any mode as upright sRGB pixels, in the shape (height, width, 3)."""
    space, profile = _code_points(image), image.info.get("icc_profile")
    is_grey = Image.getmodebase(image.mode) == "L"
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:  # An upright image needs no copy.
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # `convert` would clip these to white, or to black.
        values = np.nan_to_num(np.asarray(image)).clip(min=0)
        top = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        image = Image.fromarray((values * (255 / max(top, values.max()))).round().astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    if profile and not space.is_hdr:  # An HDR file's profile is only for viewers that lack HDR.
        mode = "L" if is_grey else "CMYK" if image.mode == "CMYK" else "RGB"
        return np.asarray(_in_mode(from_profile(_in_mode(image, mode), bytes(profile)), "RGB"))
    pixels = np.asarray(_in_mode(image, "RGB"))
    return from_code_points(pixels, space) if space.needs_converting else pixels


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)  # `convert` would make a copy.


def _code_points(image: Image.Image) -> CodePoints:
    """Return the colour space that a HEIC, AVIF or PNG file states by numbers, if it does."""
    if stated := image.info.get("nclx_profile"):
        return CodePoints(stated["color_primaries"], stated["transfer_characteristics"])
    if (pattern := _CODE_POINTS.get(image.format or "")) and (file := getattr(image, "fp", None)):
        file.seek(0)  # Pillow seeks for itself before it decodes.
        if (found := pattern.search(file.read(_HEADER_BYTES))) and found[1]:
            return CodePoints(*map(ord, found.groups()))
    return CodePoints()


def _name_of(path: StrPath | bytes) -> StrPath:
    return "the image's bytes" if isinstance(path, bytes) else path


@cache
def _register_phone_formats() -> None:
    """Add HEIC and AVIF to Pillow. This waits for the first read, so an import changes nothing."""
    importlib.import_module("pillow_avif")
    importlib.import_module("pillow_heif").register_heif_opener()


def _decode(path: StrPath | bytes, read: Callable[[Image.Image], Read]) -> Read:
    source = io.BytesIO(path) if isinstance(path, bytes) else io.FileIO(path)
    with io.BufferedReader(source) as file:
        if file.peek().startswith(_JPEG_XL_STARTS):
            raise ValueError("JPEG XL is not supported; save it as JPEG or PNG")
        with Image.open(file) as image:
            if image.format == "EPS":  # Pillow would have Ghostscript run it, whatever its name.
                raise ValueError("PostScript is a program; save it as JPEG or PNG")
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            return read(image)


def _is_turned(image: Image.Image) -> bool:
    return image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)


def _has_more_pictures(image: Image.Image) -> bool:
    """Return whether a file has more pages or frames. Thumbnails, masks and gain maps are none."""
    if image.format in ("MPO", "PSD"):
        return False
    with suppress(Exception):  # Damage after the first picture takes nothing from it.
        if isinstance(image, TiffImagePlugin.TiffImageFile):
            kinds = (
                image.tag_v2.get(ExifTags.Base.NewSubfileType, 0)
                for _ in ImageSequence.Iterator(image)
            )
            return sum(not kind & 0b101 for kind in kinds) > 1  # The bits of a thumbnail and a mask
        return bool(getattr(image, "is_animated", False))
    return True


def _decode_beyond_pillows_limit(
    path: StrPath | bytes, read: Callable[[Image.Image], Read]
) -> Read:
    """Decode an image that Pillow has refused for its size, such as a phone's 200 megapixels.

    Pillow's limit is a global, with no argument in its place. So it is raised for such an image
    alone, and the lock sees that it is put back. No other image waits for the lock.
    """
    with _PILLOW_LIMIT_LOCK:
        before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
        try:
            return _decode(path, read)
        finally:
            Image.MAX_IMAGE_PIXELS = before

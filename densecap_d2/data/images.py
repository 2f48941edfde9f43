"""The package's one image reader."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from ..errors import InputError, MissingFileError
from ..files import StrPath


def read_image(path: StrPath, channel_order: str = "RGB") -> NDArray[np.uint8]:
    """Read an image as a viewer shows it: upright, 8 bits a channel, white behind transparency.

    Args:
        channel_order: "RGB" or "BGR".

    Returns:
        (height, width, 3)
    """
    if channel_order not in ("RGB", "BGR"):
        raise InputError(f'INPUT.FORMAT is "{channel_order}". Use "RGB" or "BGR".')
    try:
        with Image.open(path) as opened:
            pixels = np.asarray(_to_rgb(ImageOps.exif_transpose(opened)))
    except FileNotFoundError:
        raise MissingFileError(f"{path}: the image does not exist.") from None
    except UnidentifiedImageError:
        raise InputError(f"{path}: the file is empty or not an image.") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: the image cannot be read ({error}).") from None
    return pixels if channel_order == "RGB" else pixels[:, :, ::-1]


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")

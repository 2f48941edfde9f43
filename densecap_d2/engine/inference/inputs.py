"""Turns the images, boxes and names that a predictor is given into one form of each."""

import os
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from ...data.media.images import MAX_PIXELS, ImageError, Photo, read_photo, to_pixels
from ...errors import InputError
from ...storage.files import StrPath
from ...structures.boxes import to_xywh

AnyImage = StrPath | bytes | NDArray[np.uint8] | Image.Image | Photo
AnyBoxes: TypeAlias = ArrayLike | Boxes | Instances
AnyNames = Iterable[str | None]

_MIN_SIDE = 1536  # A report's zoom needs this much.


def useful_side(cfg: CfgNode, tiles: int = 1) -> int:
    """Return the long side to which a file may be reduced: twice what the model looks at."""
    is_resized = cfg.INPUT.MIN_SIZE_TEST > 0
    return max(_MIN_SIDE, 2 * tiles * int(cfg.INPUT.MAX_SIZE_TEST)) if is_resized else MAX_PIXELS


def as_photo(image: AnyImage, side: int = MAX_PIXELS) -> Photo:
    """Return an image's RGB pixels. A file is reduced as far as leaves its long side `side`."""
    if isinstance(image, bytearray | memoryview):
        image = bytes(image)
    if isinstance(image, str | os.PathLike | bytes):
        return read_photo(image, side)
    return image if isinstance(image, Photo) else Photo.of(_as_pixels(image))


def _as_pixels(image: NDArray[np.uint8] | Image.Image) -> NDArray[np.uint8]:
    if isinstance(image, Image.Image):
        try:
            return to_pixels(image)
        except (OSError, ValueError) as error:  # Pillow decodes a file only now.
            raise ImageError(f"The PIL image cannot be read ({error}).") from None
    pixels = np.asarray(image, dtype=object if isinstance(image, list | tuple) else None)
    channels = pixels.shape[2:]
    is_image = pixels.dtype == np.uint8 and pixels.ndim >= 2 and channels in ((), (3,), (4,))
    if not (is_image and pixels.size):
        raise InputError(
            "An image is a path, encoded bytes, a PIL image, or an array (height, width, 3) of "
            f"uint8. This one is {pixels.shape} of {pixels.dtype}."
        )
    return pixels if channels == (3,) else to_pixels(Image.fromarray(pixels))


def as_xywh(boxes: AnyBoxes, height: int, width: int) -> NDArray[np.float64]:
    """Return (R, 4) in the pixels of an image of this size."""
    if isinstance(boxes, Instances):
        names = [name for name in ("pred_boxes", "gt_boxes", "proposal_boxes") if boxes.has(name)]
        if not names:
            raise InputError("The Instances have no pred_boxes, gt_boxes or proposal_boxes.")
        scale = [width / boxes.image_size[1], height / boxes.image_size[0]] * 2
        return as_xywh(boxes.get(names[0]), height, width) * scale
    if isinstance(boxes, Boxes) and boxes.tensor.shape[1] == 4:
        boxes = to_xywh(boxes.tensor.tolist())
    try:
        given = np.asarray(boxes, dtype=np.float64)
    except (NotImplementedError, TypeError, ValueError):
        given = np.full(1, np.nan)
    if given.size and (given.shape[1:] != (4,) or not np.isfinite(given).all()):
        raise InputError(
            "Boxes are a list of [x, y, width, height] in the image's pixels, or detectron2's "
            "Boxes or Instances."
        )
    return given.reshape(-1, 4)


def as_names(names: AnyNames, count: int) -> list[str]:
    """Return one name for each of `count` boxes, with "" for a box that has none."""
    given = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else None
    if given is None or len(given) != count or not all(isinstance(x, str | None) for x in given):
        raise InputError(f"Names are a list with a text or None for each of the {count} boxes.")
    return [name or "" for name in given]

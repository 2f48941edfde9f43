"""Divides a user's labelled images into those to train on and those to score on."""

import hashlib
import logging
import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from ....data import Records, read_image
from ....data.datasets.box_fit import find_misfit
from ....data.datasets.image_files import measured_sizes
from ....data.datasets.usable import require_stated_size, usable_phrases
from ....data.formats.table import AnnotationTable
from ....data.media.images import ImageError
from ....errors import InputError
from ....progress import progress

logger = logging.getLogger(__name__)

MAX_WORDS = 30

_MIN_IMAGES = 3
_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT = 100
# "default" is what CVAT calls the subset of an image that has none.
_SPLIT_NAMES = {"train": "train.*|default|", "val": "(val|dev|eval|h[eo]ld).*", "test": "test.*"}

Record = dict[str, Any]


class Split(NamedTuple):
    """Holds the images to train on, and those to score on."""

    training: list[Record]
    held_out: list[Record]


class Photograph(NamedTuple):
    """Holds an image's record, and a hash of its pixels as a number from 0 to 1."""

    record: Record
    hash: float

    @property
    def is_labelled(self) -> bool:
        """Return whether the image has a region that can be trained on."""
        return bool(usable_phrases(self.record, MAX_WORDS).phrases)


def readable_photographs(records: Records) -> list[Photograph]:
    """Return the images that open and have the stated size, and warn of each of the others."""
    if isinstance(records, AnnotationTable):
        misfit = find_misfit(records, measured_sizes(records, range(len(records))))
        if misfit and misfit.is_corners:
            raise InputError(f"The labels are not trained on: {misfit.message}")
    readable = []
    for record in progress(records, unit="image", description="Checking"):
        try:
            pixels = read_image(path := os.path.abspath(record["file_name"]))
            height, width, _ = pixels.shape
            require_stated_size(record, height, width)
        except ImageError as error:
            logger.warning("Skipped %s", error)
        else:
            hashed = int.from_bytes(hashlib.sha256(pixels.tobytes()).digest(), "big") / 2**256
            found = {"file_name": path, "height": height, "width": width}
            readable.append(Photograph(record | found, hashed))
    labelled = len({photo.hash for photo in readable if photo.is_labelled})
    if labelled < _MIN_IMAGES or len(readable) < len(records) / 2:
        raise InputError(
            f"Of {len(records)} images, {len(readable)} can be read, and {labelled} different ones "
            f"have a usable region. Fine-tuning needs most to be read, and {_MIN_IMAGES} with "
            "regions. `densecap check` with --images gives the reasons."
        )
    return readable


def split_photographs(photos: Sequence[Photograph]) -> Split:
    """Follow the labels' own split. If they name no images to score on, draw about a fifth.

    "val" is held out, or else "test". Neither is trained on, nor is any copy of their images.
    """
    parts: dict[str, list[Photograph]] = {name: [] for name in _SPLIT_NAMES}
    is_divided = len({photo.record.get("split", "") for photo in photos}) > 1
    for photo in photos:
        parts[_part_of(photo.record) if is_divided else "train"].append(photo)
    held_out = parts["val"] or parts["test"] or _draw(photos)
    kept_out = {photo.hash for photo in [*held_out, *parts["test"]]}
    training = [photo for photo in parts["train"] if photo.hash not in kept_out]
    if (parts["val"] or parts["test"]) and (copies := len(parts["train"]) - len(training)):
        logger.warning("%d training images are left out, as copies of val or test images.", copies)
    if parts["val"] and parts["test"]:
        logger.info("The %d test images are neither trained nor scored on.", len(parts["test"]))
    for side, purpose in ((training, "train"), (held_out, "score")):
        if not any(photo.is_labelled for photo in side):
            raise InputError(
                f'The labels\' "split" leaves no image with a usable region to {purpose} on. '
                'Mark some labelled images "train", and some different ones "val".'
            )
    return Split([photo.record for photo in training], [photo.record for photo in held_out])


def _part_of(record: Record) -> str:
    name = record.get("split", "")
    for part, pattern in _SPLIT_NAMES.items():
        if re.fullmatch(pattern, name):
            return part
    raise InputError(
        f'The split of {record["file_name"]} is "{name}", which does not say whether to train on '
        'it. Use "train", "val" or "test", or remove the split from the labels.'
    )


def _draw(photos: Sequence[Photograph]) -> list[Photograph]:
    """Return the labelled images of the lowest hashes, with their copies, and leave at least one.

    An image's side thus depends on its pixels, and not on its name or on the other images.
    """
    hashes = sorted({photo.hash for photo in photos if photo.is_labelled})
    count = sum(value < _HELD_OUT_SHARE for value in hashes)
    chosen = set(hashes[: max(min(count, _MOST_HELD_OUT, len(hashes) - 1), 1)])
    return [photo for photo in photos if photo.hash in chosen]

"""Knows the layout of an index's folder, in which each model has a folder named by its digest."""

import logging
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from safetensors import safe_open

from ...storage.files import digest
from .index_file import DAMAGE, decode_metadata
from .records import ImageKey
from .vector_search import image_keys

logger = logging.getLogger(__name__)

_LONG_NAME = "[0-9a-f]" * 32  # Models' folders and shards have such names.


def entry_path(folder: Path, image: ImageKey) -> Path:
    """Return the file of an image in the folder of a model without a phrase memory."""
    return folder / f"{digest(image.path)}.safetensors"


def explain_new_model(folder: Path, images: Collection[ImageKey]) -> None:
    """Say why images are about to be indexed into `folder`, if another model has indexed them."""
    others = {other: _count_held(other, images) for other in folder.parent.glob(_LONG_NAME)}
    others.pop(folder, None)
    if any(others.values()):
        other = max(others, key=others.__getitem__)
        logger.warning(
            "%d image(s) were indexed by an earlier version of this model, or by another model. "
            "A model can search only its own index, so they are indexed again. The old index is %s",
            others[other],
            other,
        )


def _count_held(folder: Path, images: Collection[ImageKey]) -> int:
    if not (shards := list(folder.glob(f"{_LONG_NAME}.safetensors"))):
        return sum(entry_path(folder, image).exists() for image in images)
    held: set[ImageKey] = set()
    for shard in shards:
        with suppress(OSError, *DAMAGE), safe_open(shard, "np") as opened:
            held.update(image_keys(decode_metadata(opened.metadata())["images"]))
    return len(held.intersection(images))

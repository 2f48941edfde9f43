"""Each image's regions as the encoder reads them, on disk. docs/formats.md gives the layout."""

import json
import os
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError

from ...errors import InputError
from ...modeling.etdc.phrase_scores import IndexedRegions
from ...storage.files import digest, stamp, write_atomically

INDEX_FORMAT = 1


class RegionIndex:
    """One file for each image, so that a kill loses at most one and a change redoes only one."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, image: str) -> IndexedRegions | None:
        """None for an image that is new or has changed, or whose entry is damaged."""
        path = self._path(image)
        try:
            with safetensors.safe_open(path, "pt") as entry:
                about = entry.metadata()
                version, stored_stamp = int(about["format"]), json.loads(about["stamp"])
                if version <= INDEX_FORMAT:
                    tensors = map(entry.get_tensor, IndexedRegions._fields)
                    return IndexedRegions(*tensors) if stored_stamp == stamp(image) else None
        except (KeyError, OSError, SafetensorError, TypeError, ValueError):
            return None
        raise InputError(
            f"{path} has format {version}, and this densecap_d2 reads up to {INDEX_FORMAT}. "
            "Upgrade densecap_d2, or choose another --index."
        )

    def put(self, image: str, regions: IndexedRegions, image_stamp: list[int]) -> None:
        about = {"format": str(INDEX_FORMAT), "stamp": json.dumps(image_stamp)}
        with write_atomically(self._path(image), sync=False) as stream:
            stream.write(safetensors.torch.save(regions._asdict(), about))

    def _path(self, image: str) -> Path:
        return self._folder / f"{digest(os.path.abspath(image))}.safetensors"

"""Writes the scenes into the cache as ordinary files, on first use."""

import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2

from ....storage.files import cache_root, write_atomically
from ...formats import read_annotations
from ...formats.table import AnnotationTable
from .scene import SIDE, generate_scene

logger = logging.getLogger(__name__)

# Each split has a seed and a number of images.
SPLITS = {"train": (1, 6000), "dev": (2, 200), "val": (3, 200)}
_FOLDER = "scenes-1"  # Count it up when the generator changes.


def load(split: str, kind: str) -> AnnotationTable:
    """Return one split of the scenes.

    Args:
        kind: "regions" or "captions".
    """
    folder = cache_root() / _FOLDER / split
    if not (folder / "regions.json").exists():
        logger.info("Generating the scenes in %s", folder)
        write_scenes(folder, *SPLITS[split])
    return replace(read_annotations(folder / f"{kind}.json"), image_root=str(folder))


def write_scenes(folder: Path, seed: int, count: int) -> None:
    """Write pictures, objects, captions, and last `regions.json`, the sign that all is there."""
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    captions: list[dict[str, Any]] = []
    objects: list[dict[str, Any]] = []
    for index in range(count):
        scene = generate_scene(seed, index)
        name = f"{index}.png"
        with write_atomically(folder / name, sync=False) as stream:
            stream.write(cv2.imencode(".png", scene.pixels[:, :, ::-1])[1].tobytes())
        images.append({"id": index, "file_name": name, "height": SIDE, "width": SIDE})
        annotations += [
            {"image_id": index, "bbox": box, "caption": phrase} for box, phrase in scene.regions
        ]
        captions += [{"image_id": index, "caption": text} for text in scene.captions]
        objects += [
            {"image_id": index, "bbox": thing.box, "score": 1.0, "category_name": thing.kind}
            for thing in scene.things
        ]
    files = {
        "objects.json": objects,
        "captions.json": {"images": images, "annotations": captions},
        "regions.json": {"images": images, "annotations": annotations},
    }
    for name, content in files.items():
        with write_atomically(folder / name) as stream:
            stream.write(json.dumps(content).encode())

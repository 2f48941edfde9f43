"""Gathers the boxes of a photograph: those that people labelled, and those that models find."""

import json
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from ....data import load_dataset
from ....errors import InputError
from ....metrics.boxes import iou
from ....modeling import ObjectExtractor
from ....storage.files import digest, require, write_atomically
from ....structures.boxes import to_corners, to_xywh
from ...inference.predictor import CaptionPredictor

_WELL_COVERED = 0.7  # A photograph whose labelled boxes cover this share needs no more.
_MIN_SIDE = 0.04  # This share of the long side is a little less than one of the trunk's patches.
_SAME_THING_IOU = 0.5
_DETECTOR_SIZE, _MIN_DETECTOR_SCORE = 416, 0.8
_MIN_PART_SCORE, _MAX_PARTS = 0.15, 6
_ADE20K_NAMES = "objectInfo150.txt"


class NamedBox(NamedTuple):
    """Holds a box as x, y, width, height, with the names of what is in it, parted by commas.

    Attributes:
        is_certain: false if the name is a guess, which the teacher takes only where it agrees.
    """

    bbox: list[float]
    name: str
    is_certain: bool = True


def read_labelled(labels: str, images: str) -> Iterator[tuple[str, list[NamedBox]]]:
    """Yield each photograph's path and boxes, from detection labels or from ADE20K's masks."""
    if names := [p / _ADE20K_NAMES for p in Path(labels).parents if (p / _ADE20K_NAMES).exists()]:
        yield from _read_masks(Path(labels), Path(images), names[0])
        return
    for record in load_dataset(labels, images, boxes=True):
        yield (
            record["file_name"],
            [NamedBox(x["bbox"], x["caption"]) for x in record["annotations"]],
        )


def _read_masks(masks: Path, images: Path, names: Path) -> Iterator[tuple[str, list[NamedBox]]]:
    """Make a box of each connected part of each class in the scene-parsing masks."""
    rows = [line.split("\t") for line in names.read_text(encoding="utf-8").splitlines()[1:]]
    classes = {int(row[0]): row[-1].strip() for row in rows if row[0].strip().isdecimal()}
    if not (files := sorted(masks.glob("*.png"))):
        raise InputError(f"{masks} holds no mask. Name a folder such as annotations/validation.")
    for file in files:
        mask, boxes = np.asarray(Image.open(file)), []
        for index in sorted(set(np.unique(mask).tolist()) & classes.keys()):
            parts = cv2.connectedComponentsWithStats((mask == index).astype(np.uint8))[2][1:]
            boxes += [NamedBox(part[:4].tolist(), classes[index]) for part in parts]
        yield str(require(images / f"{file.stem}.jpg", f"{file} is its mask.")), boxes


class BoxFinder:
    """Completes a photograph's boxes by a detector of objects, and by the starter for clothes."""

    def __init__(self, folder: Path, *, detector: str, device: str) -> None:
        """Keep what the models find in `folder`, so that a rerun need not load them."""
        options = {"DETECTOR": detector, "DETECTOR_SIZE": _DETECTOR_SIZE}
        options |= {"MIN_SCORE": _MIN_DETECTOR_SCORE, "MAX_PER_IMAGE": 20}
        self._detector = ObjectExtractor(options, channel_order="RGB", device=device)
        self._folder = folder / digest(options)
        self._device = device

    def __call__(
        self, path: str, pixels: NDArray[np.uint8], labelled: Sequence[NamedBox]
    ) -> list[NamedBox]:
        """Return the labelled boxes and the new ones, less those too small for the trunk."""
        boxes = list(labelled)
        if _covered_share(boxes, pixels.shape[:2]) < _WELL_COVERED:
            for new in self._model_boxes(path, pixels):
                taken = np.array([box.bbox for box in boxes]).reshape(-1, 4)
                if iou(np.array([new.bbox]), taken).max(initial=0) < _SAME_THING_IOU:
                    boxes.append(new)
        return [box for box in boxes if min(box.bbox[2:]) >= _MIN_SIDE * max(pixels.shape)]

    def _model_boxes(self, path: str, pixels: NDArray[np.uint8]) -> list[NamedBox]:
        stored = self._folder / f"{digest([os.path.abspath(path), os.path.getsize(path)])}.json"
        if not stored.exists():
            objects = self._detector(torch.from_numpy(pixels.copy()).permute(2, 0, 1))
            boxes = [*map(NamedBox, to_xywh(objects.boxes.tolist()).tolist(), objects.names)]
            for region in self._starter(pixels):
                boxes.append(NamedBox(region["bbox"], region["caption"].split()[-1], False))
            with write_atomically(stored) as stream:
                stream.write(json.dumps(boxes).encode())
        return [NamedBox(*box) for box in json.loads(stored.read_bytes())]

    @cached_property
    def _starter(self) -> CaptionPredictor:
        return CaptionPredictor(device=self._device, threshold=_MIN_PART_SCORE, top_k=_MAX_PARTS)


def _covered_share(boxes: Sequence[NamedBox], size: tuple[int, ...]) -> float:
    covered = np.zeros(size, dtype=bool)
    for x1, y1, x2, y2 in to_corners([box.bbox for box in boxes]).clip(min=0).astype(int):
        covered[y1:y2, x1:x2] = True
    return float(covered.mean())

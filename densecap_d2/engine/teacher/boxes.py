"""Gathers the boxes of a photograph: those that people labelled, and those that models find."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from ...data import load_dataset
from ...errors import InputError
from ...metrics.boxes import iou
from ...modeling import ObjectExtractor
from ...storage.files import require
from ...structures.boxes import to_corners, to_xywh
from ...text import names
from ..inference.predictor import CaptionPredictor, Results
from .wording import plain_name

_WELL_COVERED = 0.7  # A photograph whose labelled boxes cover this share needs no more.
_MIN_SIDE = 0.04  # This share of the long side is a little less than one of the trunk's patches.
_SAME_THING_IOU = 0.5
_DETECTOR_SIZE, _MIN_DETECTOR_SCORE = 640, 0.7  # At a side of 416, DETR misses many large things.
_MIN_GUESS_SCORE, _MAX_GUESSES = 0.15, 4
_ADE20K_NAMES = "objectInfo150.txt"


class NamedBox(NamedTuple):
    """Holds a box as x, y, width, height, with the name of what is in it.

    Attributes:
        is_certain: false if the name is a guess, which the teacher checks before it captions it.
    """

    bbox: list[float]
    name: str
    is_certain: bool = True


Photograph = tuple[NDArray[np.uint8], Sequence[NamedBox]]


def read_labelled(labels: str, images: str) -> Iterator[tuple[str, list[NamedBox]]]:
    """Yield each photograph's path and boxes, from detection labels or from ADE20K's masks."""
    if tables := [p / _ADE20K_NAMES for p in Path(labels).parents if (p / _ADE20K_NAMES).exists()]:
        yield from _read_masks(Path(labels), Path(images), tables[0])
        return
    for record in load_dataset(labels, images, boxes=True):
        yield (
            record["file_name"],
            [NamedBox(x["bbox"], plain_name(x["caption"])) for x in record["annotations"]],
        )


def _read_masks(masks: Path, images: Path, table: Path) -> Iterator[tuple[str, list[NamedBox]]]:
    """Make a box of each connected part of each class in the scene-parsing masks."""
    rows = [line.split("\t") for line in table.read_text(encoding="utf-8").splitlines()[1:]]
    classes = {int(row[0]): plain_name(row[-1]) for row in rows if row[0].strip().isdecimal()}
    if not (files := sorted(masks.glob("*.png"))):
        raise InputError(f"{masks} holds no mask. Name a folder such as annotations/validation.")
    for file in files:
        mask, boxes = np.asarray(Image.open(file)), []
        for index in sorted(set(np.unique(mask).tolist()) & classes.keys()):
            parts = cv2.connectedComponentsWithStats((mask == index).astype(np.uint8))[2][1:]
            boxes += [NamedBox(part[:4].tolist(), classes[index]) for part in parts]
        yield str(require(images / f"{file.stem}.jpg", f"{file} is its mask.")), boxes


class BoxFinder:
    """Completes a photograph's boxes by a detector, and by a captioner for all other things."""

    def __init__(self, captioner: CaptionPredictor, detector: str) -> None:
        options = {"DETECTOR": detector, "DETECTOR_SIZE": _DETECTOR_SIZE}
        options |= {"MIN_SCORE": _MIN_DETECTOR_SCORE, "MAX_PER_IMAGE": 20}
        device = captioner.cfg.MODEL.DEVICE
        self._extractor = ObjectExtractor(options, channel_order="RGB", device=device)
        self._captioner = captioner

    def __call__(self, photographs: Sequence[Photograph]) -> list[list[NamedBox]]:
        """Return each one's labelled boxes and new ones, less those too small for the trunk."""
        found = [list(labelled) for _, labelled in photographs]
        lacking = {
            index: pixels
            for index, (pixels, labelled) in enumerate(photographs)
            if _covered_share(labelled, pixels.shape[:2]) < _WELL_COVERED
        }
        for index, regions in zip(lacking, self._captioner.each(lacking.values()), strict=True):
            for new in [*self._detections(lacking[index]), *self._guesses(regions)]:
                taken = np.array([box.bbox for box in found[index]]).reshape(-1, 4)
                if iou(np.array([new.bbox]), taken).max(initial=0) < _SAME_THING_IOU:
                    found[index].append(new)
        return [
            [box for box in boxes if min(box.bbox[2:]) >= _MIN_SIDE * max(pixels.shape)]
            for (pixels, _), boxes in zip(photographs, found, strict=True)
        ]

    def _detections(self, pixels: NDArray[np.uint8]) -> list[NamedBox]:
        found = self._extractor(torch.from_numpy(pixels.copy()).permute(2, 0, 1))
        boxes = to_xywh(found.boxes.tolist()).round(1).tolist()
        return [*map(NamedBox, boxes, map(plain_name, found.names))]

    def _guesses(self, regions: Results) -> list[NamedBox]:
        """Return the captioner's best regions, except of the classes that the detector knows."""
        classes = [plain_name(name) for name in self._extractor.detector.names]
        known = {names.stem(word) for x in [*classes, *names.PERSONS] for word in x.split()[-1:]}
        guesses = []
        for region in regions:
            words = region["caption"].split()
            name = plain_name(region.get("name") or " ".join(words[names.name_span(words)]))
            noun = name.rpartition(" ")[2]
            is_new = noun and names.may_name(noun) and names.stem(noun) not in known
            if is_new and region["score"] >= _MIN_GUESS_SCORE:
                guesses.append(NamedBox([round(x, 1) for x in region["bbox"]], name, False))
        return guesses[:_MAX_GUESSES]


def _covered_share(boxes: Sequence[NamedBox], size: tuple[int, ...]) -> float:
    covered = np.zeros(size, dtype=bool)
    for x1, y1, x2, y2 in to_corners([box.bbox for box in boxes]).clip(min=0).astype(int):
        covered[y1:y2, x1:x2] = True
    return float(covered.mean())

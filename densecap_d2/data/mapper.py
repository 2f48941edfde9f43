"""From a data set's dict to a model's input."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.data import transforms as T
from detectron2.data.detection_utils import build_augmentation
from detectron2.structures import Boxes, BoxMode, Instances

from ..errors import InputError
from ..structures import Captions
from ..text import tokenize
from .images import read_image

logger = logging.getLogger(__name__)

# A mirror would make these phrases false: directions, and whatever can be read.
_NOT_MIRRORED = re.compile(
    r"\b(left\w*|right\w*|\w*clockwise|says?|saying|reads?|written|words?|letters?|lettering|text)\b"
    r"|[\"“”\d]|(^|\s)['\u2018]\w",
    re.IGNORECASE,
)


class CaptionMapper:
    """Reads and augments an image, with its "objects" and, in training, its usable regions.

    It keeps no state. DVFH counts words in the model, because a loader's workers would hold stale
    copies of the counts and never see which regions were sampled.
    """

    @configurable
    def __init__(
        self,
        *,
        is_train: bool,
        augmentations: Sequence[T.Augmentation],
        channel_order: str,
        max_words: int,
    ) -> None:
        self.is_train = is_train
        self.augmentations = list(augmentations)
        self.channel_order = channel_order
        self.max_words = max_words

    @classmethod
    def from_config(cls, cfg: CfgNode, is_train: bool = True) -> dict[str, Any]:
        if is_train and cfg.INPUT.CROP.ENABLED:
            raise InputError("INPUT.CROP is not supported: a phrase may name what a crop cuts off.")
        return {
            "is_train": is_train,
            "augmentations": build_augmentation(cfg, is_train),
            "channel_order": cfg.INPUT.FORMAT,
            "max_words": cfg.MODEL.VOCABULARY.MAX_WORDS,
        }

    def __call__(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """Raises `InputError` for an image that cannot be used."""
        pixels = read_image(record["file_name"], self.channel_order)
        height, width = pixels.shape[:2]
        stated = record.get("height", height), record.get("width", width)
        if stated != (height, width):
            problem = (
                f"{record['file_name']}: the image is {width} x {height}, but its annotations "
                f"say {stated[1]} x {stated[0]}, so their boxes may not fit it."
            )
            if self.is_train:
                raise InputError(problem)
            logger.warning(problem)

        regions = record.get("annotations", ()) if self.is_train else ()
        augmentations = self.augmentations
        if any(_NOT_MIRRORED.search(region["caption"]) for region in regions):
            augmentations = [step for step in augmentations if not isinstance(step, T.RandomFlip)]
        augmented = T.AugInput(pixels)
        transforms = T.AugmentationList(augmentations)(augmented)

        mapped = {key: value for key, value in record.items() if key != "annotations"}
        mapped["height"], mapped["width"] = height, width
        mapped["image"] = torch.from_numpy(augmented.image.transpose(2, 0, 1).copy())
        size = augmented.image.shape[:2]
        if self.is_train:
            mapped["instances"] = self._instances(regions, transforms, size)
        if (objects := record.get("objects")) is not None:
            boxes = _transformed(objects.boxes.numpy(), transforms, size)
            mapped["objects"] = replace(objects, boxes=boxes.tensor)
        return mapped

    def _instances(
        self, regions: Sequence[Mapping[str, Any]], transforms: T.Transform, size: tuple[int, int]
    ) -> Instances:
        regions = [r for r in regions if 0 < len(tokenize(r["caption"])) <= self.max_words]
        corners = corners_of(regions)
        # Transforming sorts the corners, which would turn a negative width into a box.
        positive = torch.from_numpy((corners[:, 2:] > corners[:, :2]).all(1))
        boxes = _transformed(corners, transforms, size)
        instances = Instances(
            size, gt_boxes=boxes, gt_captions=Captions(region["caption"] for region in regions)
        )
        return instances[positive & boxes.nonempty()]


def _transformed(corners: np.ndarray, transforms: T.Transform, size: tuple[int, int]) -> Boxes:
    moved = transforms.apply_box(corners.astype(np.float64))
    return Boxes(torch.from_numpy(moved.clip(0, [size[1], size[0]] * 2)))


def corners_of(regions: Sequence[Mapping[str, Any]]) -> np.ndarray:
    """(R, 4): the boxes of a data set dict's annotations, as x1, y1, x2, y2."""
    boxes = np.array([region["bbox"] for region in regions], dtype=np.float64).reshape(-1, 4)
    sized = [region["bbox_mode"] == BoxMode.XYWH_ABS for region in regions]
    boxes[sized, 2:] += boxes[sized, :2]
    return boxes

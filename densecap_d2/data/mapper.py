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
from detectron2.structures import Boxes, Instances
from numpy.typing import NDArray

from ..errors import InputError
from ..structures import Captions
from .datasets.usable import require_stated_size, usable_phrases
from .media.images import ImageError, in_order, read_image

logger = logging.getLogger(__name__)

# A mirror would make these phrases false: directions, and whatever can be read.
_NOT_MIRRORED = re.compile(
    r"\b(left\w*|right\w*|\w*clockwise|says?|saying|reads?|written|words?|letters?|lettering|text)\b"
    r"|[\"“”\d]|(^|\s)['\u2018]\w",
    re.IGNORECASE,
)


class CaptionMapper:
    """Reads and augments an image, with its "objects" and, in training, its usable phrases.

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
            "augmentations": [
                _KeepAPixel(step) if isinstance(step, T.ResizeShortestEdge) else step
                for step in build_augmentation(cfg, is_train)
            ],
            "channel_order": cfg.INPUT.FORMAT,
            "max_words": cfg.MODEL.VOCABULARY.MAX_WORDS,
        }

    def __call__(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """Raises `ImageError` for an image that cannot be used."""
        return self.map_pixels(record, read_image(record["file_name"]))

    def map_pixels(self, record: Mapping[str, Any], rgb: NDArray[np.uint8]) -> dict[str, Any]:
        """In training the result lists under "skipped" the reason for each phrase left out."""
        height, width = rgb.shape[:2]
        try:
            require_stated_size(record, height, width)
        except ImageError as error:
            if self.is_train:
                raise
            logger.warning("%s", error)
        mapped = {k: v for k, v in record.items() if k not in ("annotations", "captions")}
        mapped |= {"height": height, "width": width}

        usable = usable_phrases({**record, **mapped}, self.max_words) if self.is_train else None
        augmentations = self.augmentations
        if usable and any(map(_NOT_MIRRORED.search, usable.phrases)):
            augmentations = [step for step in augmentations if not isinstance(step, T.RandomFlip)]
        augmented = T.AugInput(rgb)
        transforms = T.AugmentationList(augmentations)(augmented)
        pixels, size = in_order(augmented.image, self.channel_order), augmented.image.shape[:2]
        mapped["image"] = torch.from_numpy(pixels.transpose(2, 0, 1).copy())

        if usable is not None:
            mapped["skipped"] = usable.skipped
            if usable.corners is None:
                mapped["captions"] = usable.phrases
            else:
                boxes = _transformed(usable.corners, transforms, size)
                regions = Instances(size, gt_boxes=boxes, gt_captions=Captions(usable.phrases))
                mapped["instances"] = regions[boxes.nonempty()]  # float32 can round a sliver away
        if (objects := record.get("objects")) is not None:
            boxes = _transformed(objects.boxes.numpy(), transforms, size)
            mapped["objects"] = replace(objects, boxes=boxes.tensor)
        return mapped


class _KeepAPixel(T.Augmentation):
    """detectron2's resizing, which by itself would round the short side of 1 x 5000 to 0."""

    def __init__(self, resize: T.ResizeShortestEdge) -> None:
        self.resize = resize

    def get_transform(self, image: NDArray[np.uint8]) -> T.Transform:
        found = self.resize.get_transform(image)
        if isinstance(found, T.ResizeTransform):
            found.new_h, found.new_w = max(found.new_h, 1), max(found.new_w, 1)
        return found


def _transformed(corners: np.ndarray, transforms: T.Transform, size: tuple[int, int]) -> Boxes:
    moved = transforms.apply_box(corners.astype(np.float64))
    return Boxes(torch.from_numpy(moved.clip(0, [size[1], size[0]] * 2)))

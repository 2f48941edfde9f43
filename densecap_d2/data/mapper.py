"""Turns a data set's dict into a model's input."""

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
from ..structures import Captions, ObjectContext
from .datasets.usable import require_stated_size, usable_phrases
from .media.images import ImageError, Photo, in_order, read_image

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
        self.augmentations = [
            _KeepAPixel(step) if isinstance(step, T.ResizeShortestEdge) else step
            for step in augmentations
        ]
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
        """Return the model's input, or raise `ImageError` for an image that cannot be used."""
        return self.map_pixels(record, read_image(record["file_name"]))

    def map_photo(self, photo: Photo) -> dict[str, Any]:
        """Return the input for inference, whose results will be in the photo's own size."""
        return self.map_pixels({}, photo.pixels) | {"height": photo.size[0], "width": photo.size[1]}

    def map_pixels(self, record: Mapping[str, Any], rgb: NDArray[np.uint8]) -> dict[str, Any]:
        """Return the model's input for an image that has been read.

        In training it also has "skipped", the reason for each phrase that was left out, and the
        "transforms" that were applied.
        """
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
            mapped |= {"skipped": usable.skipped, "transforms": transforms}
            if usable.corners is None:
                mapped["captions"] = usable.phrases
            else:
                boxes = _transformed(usable.corners, transforms, size)
                regions = Instances(size, gt_boxes=boxes, gt_captions=Captions(usable.phrases))
                mapped["instances"] = regions[boxes.nonempty()]  # float32 can round a sliver away
        if (objects := record.get("objects")) is not None:
            mapped["objects"] = transform_objects(objects, transforms, size)
        return mapped


def transform_objects(
    objects: ObjectContext, transforms: T.Transform, size: tuple[int, int]
) -> ObjectContext:
    """Return the objects of an image as they lie after `transforms`, which give it `size`."""
    return replace(objects, boxes=_transformed(objects.boxes.numpy(), transforms, size).tensor)


class _KeepAPixel(T.Augmentation):
    """Resizes as detectron2 does, but never rounds the short side of 1 x 5000 to 0."""

    def __init__(self, resize: T.ResizeShortestEdge) -> None:
        self.resize = resize

    def get_transform(self, image: NDArray[np.uint8]) -> T.Transform:
        transform = self.resize.get_transform(image)
        if isinstance(transform, T.ResizeTransform):
            transform.new_h, transform.new_w = max(transform.new_h, 1), max(transform.new_w, 1)
        return transform


def _transformed(corners: np.ndarray, transforms: T.Transform, size: tuple[int, int]) -> Boxes:
    moved = transforms.apply_box(corners.astype(np.float64))
    return Boxes(torch.from_numpy(moved.clip(0, [size[1], size[0]] * 2)))

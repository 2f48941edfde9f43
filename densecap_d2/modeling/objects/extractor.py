from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import torch
from detectron2.config import CfgNode
from torch import Tensor

from ...errors import InputError
from ...structures import ObjectContext
from .classifier import CropClassifier
from .detectors import Detectron2Detector, HuggingFaceDetector


class ObjectExtractor:
    """Makes an image's `ObjectContext`, for the store and on the fly alike.

    It is no `nn.Module`, which keeps its networks out of checkpoints and optimisers. Each is loaded
    when it is first needed.
    """

    def __init__(self, options: CfgNode, *, channel_order: str, device: str) -> None:
        """
        Args:
            options: `cfg.MODEL.OBJECTS`.
        """
        self._options = options.clone()
        self._channel_order = channel_order
        self._device = torch.device(device)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "ObjectExtractor":
        return cls(cfg.MODEL.OBJECTS, channel_order=cfg.INPUT.FORMAT, device=cfg.MODEL.DEVICE)

    @torch.no_grad()
    def __call__(self, image: Tensor, detected: ObjectContext | None = None) -> ObjectContext:
        """
        Args:
            image: a model's input (3, height, width), from 0 to 255.
            detected: its objects, if they are known. The detector is then not needed.
        """
        pixels = image.to(self._device, torch.uint8)
        pixels = pixels.flip(0) if self._channel_order == "BGR" else pixels
        height, width = pixels.shape[1:]
        found = (self.detector(pixels) if detected is None else detected).to(self._device)
        whole = found.boxes.new_tensor([[0, 0, width, height]])
        found = replace(found, boxes=found.boxes.clamp(min=0).minimum(whole[:, 2:].repeat(1, 2)))
        found = found.best(self._options.MAX_PER_IMAGE, self._options.MIN_SCORE)
        if not self._options.CLASSIFIER:
            return found
        features = self.classifier(pixels, torch.cat([whole, found.boxes]))
        if features.shape[1] != self._options.CLASSIFIER_WIDTH:
            raise InputError(
                f"MODEL.OBJECTS.CLASSIFIER_WIDTH is {self._options.CLASSIFIER_WIDTH}, but "
                f"{self._options.CLASSIFIER} gives {features.shape[1]} features."
            )
        return replace(found, image_feature=features[0], features=features[1:])

    @cached_property
    def detector(self) -> Detectron2Detector | HuggingFaceDetector:
        options = self._options
        if not options.DETECTOR:
            raise InputError(
                "This image has no stored objects, and MODEL.OBJECTS.DETECTOR names no detector "
                "to find them. A model that was trained with object context cannot do without."
            )
        shared = {
            "long_side": options.DETECTOR_SIZE,
            "min_score": options.MIN_SCORE,
            "device": self._device,
        }
        with _loading("MODEL.OBJECTS.DETECTOR", options.DETECTOR):
            if options.DETECTOR.endswith((".yaml", ".yml")):
                weights, names = options.DETECTOR_WEIGHTS, options.CLASS_NAMES
                return Detectron2Detector(options.DETECTOR, weights=weights, names=names, **shared)
            return HuggingFaceDetector(options.DETECTOR, **shared)

    @cached_property
    def classifier(self) -> CropClassifier:
        name, weights = self._options.CLASSIFIER, self._options.CLASSIFIER_WEIGHTS
        with _loading("MODEL.OBJECTS.CLASSIFIER", name):
            return CropClassifier(name, weights=weights, device=self._device)


@contextmanager
def _loading(key: str, name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # hubs, loaders and configs share no base class
        raise InputError(f'{key}: "{name}" cannot be loaded: {error}') from error

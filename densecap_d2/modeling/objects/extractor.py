"""Finds an image's objects, and describes each by a classifier's feature."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor
from torchvision.ops import roi_align

from ...config import default_config
from ...errors import InputError
from ...structures import ObjectContext
from ..backbone.hub_weights import create_timm_model
from .detectors import Detectron2Detector, HuggingFaceDetector


class CropClassifier:
    """Runs a timm classifier without its last layer. The paper's is ResNet-152."""

    def __init__(self, name: str, *, weights: str, device: torch.device) -> None:
        with torch.random.fork_rng(devices=[]):  # with no `weights`, the same random ones each time
            torch.default_generator.manual_seed(0)
            self._model = create_timm_model(name, weights or None, num_classes=0).to(device).eval()
        expects = self._model.pretrained_cfg
        self._size = tuple(expects["input_size"][1:])
        self._mean, self._std = (
            255 * torch.tensor(expects[key], device=device).view(3, 1, 1) for key in ("mean", "std")
        )

    def __call__(self, pixels: Tensor, boxes: Tensor) -> Tensor:
        """Map RGB pixels (3, height, width) and boxes (O, 4) to features (O, F)."""
        normalised = (pixels - self._mean) / self._std
        return self._model(roi_align(normalised[None], [boxes], self._size, aligned=True))


class ObjectExtractor:
    """Makes an image's `ObjectContext`, for the store and on the fly alike.

    It is no `nn.Module`, which keeps its networks out of checkpoints and optimisers. Each is loaded
    when it is first needed.
    """

    def __init__(self, options: Mapping[str, Any], *, channel_order: str, device: str) -> None:
        """Note the `options`, which are any of the keys of `MODEL.OBJECTS` with their values."""
        self._options = default_config().MODEL.OBJECTS
        self._options.update(options)
        self.classifies = bool(self._options.CLASSIFIER)
        self._channel_order = channel_order
        self._device = torch.device(device)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "ObjectExtractor":
        return cls(cfg.MODEL.OBJECTS, channel_order=cfg.INPUT.FORMAT, device=cfg.MODEL.DEVICE)

    @torch.no_grad()
    def __call__(self, image: Tensor, detected: ObjectContext | None = None) -> ObjectContext:
        """Return an image's most confident objects, with their features if there is a classifier.

        Args:
            image: a model's input (3, height, width), from 0 to 255.
            detected: its objects, if they are known. The detector is then not needed.
        """
        pixels = image.to(self._device, torch.uint8)
        pixels = pixels.flip(0) if self._channel_order == "BGR" else pixels
        height, width = pixels.shape[1:]
        objects = (self.detector(pixels) if detected is None else detected).to(self._device)
        whole = objects.boxes.new_tensor([[0, 0, width, height]])
        objects = replace(
            objects, boxes=objects.boxes.clamp(min=0).minimum(whole[:, 2:].repeat(1, 2))
        )
        objects = objects.best(self._options.MAX_PER_IMAGE, self._options.MIN_SCORE)
        if not self.classifies:
            return objects
        features = self.classifier(pixels, torch.cat([whole, objects.boxes]))
        if features.shape[1] != self._options.CLASSIFIER_WIDTH:
            raise InputError(
                f"MODEL.OBJECTS.CLASSIFIER_WIDTH is {self._options.CLASSIFIER_WIDTH}, but "
                f"{self._options.CLASSIFIER} gives {features.shape[1]} features."
            )
        return replace(objects, image_feature=features[0], features=features[1:])

    @cached_property
    def detector(self) -> Detectron2Detector | HuggingFaceDetector:
        """Return the detector, which is loaded at the first call."""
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
        """Return the classifier, which is loaded at the first call."""
        name, weights = self._options.CLASSIFIER, self._options.CLASSIFIER_WEIGHTS
        with _loading("MODEL.OBJECTS.CLASSIFIER", name):
            return CropClassifier(name, weights=weights, device=self._device)


@contextmanager
def _loading(key: str, name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # hubs, loaders and configs share no base class
        raise InputError(f'{key}: "{name}" cannot be loaded: {error}') from error

"""Wraps object detectors, so that each maps RGB pixels (3, height, width) to `ObjectContext`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog
from detectron2.engine import DefaultPredictor
from torch import Tensor

from ...config import default_config
from ...errors import InputError
from ...storage.checkpointer import SafeCheckpointer
from ...storage.hub import repository_of, revision_of
from ...structures import ObjectContext


class Detectron2Detector:
    """Runs any detectron2 model that gives boxes and classes."""

    def __init__(
        self,
        config: str,
        *,
        weights: str,
        names: Sequence[str],
        long_side: int,
        min_score: float,
        device: torch.device,
    ) -> None:
        """Load the detector.

        Args:
            config: a YAML file, or the name of one in detectron2's model zoo.
            weights: "" for the zoo's, or else for those that the config names.
            names: the classes; empty for those of the data set that it was trained on.
        """
        cfg = _read_config(config)
        weights = weights or cfg.MODEL.WEIGHTS
        cfg.MODEL.WEIGHTS = ""  # loaded below, where missing tensors can be seen
        cfg.MODEL.DEVICE = str(device)
        cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST = cfg.MODEL.RETINANET.SCORE_THRESH_TEST = min_score
        if long_side:
            cfg.INPUT.MIN_SIZE_TEST = cfg.INPUT.MAX_SIZE_TEST = long_side
        trained_on = [MetadataCatalog.get(name) for name in cfg.DATASETS.TRAIN]
        self.names = tuple(names or (trained_on and trained_on[0].get("thing_classes")) or ())
        if not self.names:
            raise InputError("its classes have no names. List them in MODEL.OBJECTS.CLASS_NAMES.")
        self._predictor = DefaultPredictor(cfg)
        _load_whole(self._predictor.model, weights)

    def __call__(self, pixels: Tensor) -> ObjectContext:
        detected = self._predictor(pixels.flip(0).permute(1, 2, 0).cpu().numpy())["instances"]
        classes = detected.pred_classes.tolist()
        if max(classes, default=0) >= len(self.names):
            raise InputError(
                f"The detector found class {max(classes)}, but only {len(self.names)} have names. "
                "List them all in MODEL.OBJECTS.CLASS_NAMES."
            )
        names = tuple(self.names[index] for index in classes)
        return ObjectContext(detected.pred_boxes.tensor, detected.scores, names)


def _read_config(config: str) -> CfgNode:
    cfg = default_config()  # The detector may stand on one of our backbones.
    if Path(config).is_file():
        cfg.merge_from_file(config, allow_unsafe=False)
        return cfg
    from detectron2 import model_zoo  # needs pkg_resources, which users of files can do without

    cfg.merge_from_file(model_zoo.get_config_file(config))
    cfg.MODEL.WEIGHTS = model_zoo.get_checkpoint_url(config)
    return cfg


def _load_whole(model: torch.nn.Module, weights: str) -> None:
    missing = list(model.state_dict())

    def note(_: torch.nn.Module, incompatible: Any) -> None:
        missing[:] = incompatible.missing_keys

    with model.register_load_state_dict_post_hook(note):
        SafeCheckpointer(model).load(weights)
    if missing:
        raise InputError(
            f'the weights "{weights}" lack {len(missing)} of its tensors, such as {missing[0]}. '
            "Set MODEL.OBJECTS.DETECTOR_WEIGHTS to a trained detector's."
        )


class HuggingFaceDetector:
    """Runs an object detector of `transformers`."""

    def __init__(
        self, name: str, *, long_side: int, min_score: float, device: torch.device
    ) -> None:
        """Load `name`, a repository or a folder such as "facebook/detr-resnet-50"."""
        from transformers import AutoImageProcessor, AutoModelForObjectDetection

        size = (
            {"size": {"shortest_edge": long_side, "longest_edge": long_side}} if long_side else {}
        )
        repository, revision = repository_of(name), revision_of(name)
        self._processor = AutoImageProcessor.from_pretrained(repository, revision=revision, **size)
        model = AutoModelForObjectDetection.from_pretrained(repository, revision=revision)
        self._model = model.to(device).eval()
        self._min_score = min_score
        self._labels = self._model.config.id2label
        self.names = tuple(label for label in self._labels.values() if label != "N/A")

    def __call__(self, pixels: Tensor) -> ObjectContext:
        inputs = self._processor(pixels, input_data_format="channels_first", return_tensors="pt")
        outputs = self._model(**inputs.to(self._model.device))
        height, width = pixels.shape[1:]
        (detected,) = self._processor.post_process_object_detection(
            outputs, threshold=self._min_score, target_sizes=[(height, width)]
        )
        names = [self._labels[label] for label in detected["labels"].tolist()]
        named = [index for index, name in enumerate(names) if name in self.names]
        return ObjectContext(
            detected["boxes"][named],
            detected["scores"][named],
            tuple(names[index] for index in named),
        )

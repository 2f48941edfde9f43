"""Object detectors behind one call: RGB pixels (3, height, width) in, `ObjectContext` out."""

from collections.abc import Sequence
from pathlib import Path

import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import CfgNode, get_cfg
from detectron2.data import MetadataCatalog
from detectron2.engine import DefaultPredictor
from torch import Tensor

from ...config import add_densecap_config
from ...errors import InputError
from ...structures import ObjectContext


class Detectron2Detector:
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
        """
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
        found = self._predictor(pixels.flip(0).permute(1, 2, 0).cpu().numpy())["instances"]
        classes = found.pred_classes.tolist()
        if max(classes, default=0) >= len(self.names):
            raise InputError(
                f"The detector found class {max(classes)}, but only {len(self.names)} have names. "
                "List them all in MODEL.OBJECTS.CLASS_NAMES."
            )
        names = tuple(self.names[index] for index in classes)
        return ObjectContext(found.pred_boxes.tensor, found.scores, names)


def _read_config(config: str) -> CfgNode:
    cfg = get_cfg()
    add_densecap_config(cfg)  # the detector may stand on one of our backbones
    if Path(config).is_file():
        cfg.merge_from_file(config, allow_unsafe=False)
        return cfg
    from detectron2 import model_zoo  # needs pkg_resources, which users of files can do without

    cfg.merge_from_file(model_zoo.get_config_file(config))
    cfg.MODEL.WEIGHTS = model_zoo.get_checkpoint_url(config)
    return cfg


def _load_whole(model: torch.nn.Module, weights: str) -> None:
    missing = list(model.state_dict())

    def note(_: torch.nn.Module, incompatible: torch.nn.modules.module._IncompatibleKeys) -> None:
        missing[:] = incompatible.missing_keys

    with model.register_load_state_dict_post_hook(note):
        DetectionCheckpointer(model).load(weights)
    if missing:
        raise InputError(
            f'the weights "{weights}" lack {len(missing)} of its tensors, such as {missing[0]}. '
            "Set MODEL.OBJECTS.DETECTOR_WEIGHTS to a trained detector's."
        )


class HuggingFaceDetector:
    def __init__(
        self, name: str, *, long_side: int, min_score: float, device: torch.device
    ) -> None:
        """
        Args:
            name: a repository or a folder, such as "facebook/detr-resnet-50".
        """
        from transformers import AutoImageProcessor, AutoModelForObjectDetection

        size = (
            {"size": {"shortest_edge": long_side, "longest_edge": long_side}} if long_side else {}
        )
        self._processor = AutoImageProcessor.from_pretrained(name, **size)
        self._model = AutoModelForObjectDetection.from_pretrained(name).to(device).eval()
        self._min_score = min_score
        self._labels = self._model.config.id2label
        self.names = tuple(label for label in self._labels.values() if label != "N/A")

    def __call__(self, pixels: Tensor) -> ObjectContext:
        inputs = self._processor(pixels, input_data_format="channels_first", return_tensors="pt")
        outputs = self._model(**inputs.to(self._model.device))
        height, width = pixels.shape[1:]
        (found,) = self._processor.post_process_object_detection(
            outputs, threshold=self._min_score, target_sizes=[(height, width)]
        )
        names = [self._labels[label] for label in found["labels"].tolist()]
        named = [index for index, name in enumerate(names) if name in self.names]
        return ObjectContext(
            found["boxes"][named], found["scores"][named], tuple(names[index] for index in named)
        )

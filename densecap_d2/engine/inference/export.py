"""Writes a model for inference alone, with nothing in it of the training machine."""

import os
import shutil
from pathlib import Path
from typing import Any

import torch
import yaml
from detectron2.config import CfgNode, get_cfg

from ...config import default_config
from ...modeling import Captioner
from ...modeling.backbone.pretrained import leave_out_public_parts
from ...storage.files import write_atomically
from ...storage.outputs import require_empty_folder
from ...storage.weights_file import write_weights
from ..checkpoints import load_model


def export_model(
    cfg: CfgNode, folder: Path, *, small: bool = False, onnx: str | None = None
) -> None:
    """Write `config.yaml` and `model.safetensors` into `folder`.

    Args:
        small: round the weights to float16, and leave out a frozen public trunk.
        onnx: also write `model.onnx`, in this precision.
    """
    require_empty_folder(folder)
    cfg = cfg.clone()
    cfg.MODEL.DEVICE = "cpu"
    model = load_model(cfg)
    if onnx:  # It comes first, so that a model that is refused leaves no folder.
        from .onnx.export import to_onnx

        content = to_onnx(model, cfg, onnx)
        with write_atomically(folder / "model.onnx") as stream:
            stream.write(content)
    tensors = {name: t for name, t in model.state_dict().items() if ".resampler." not in name}
    if small:
        _shrink(model, tensors)
    _forget_training(cfg)
    _bring_along(cfg.MODEL.OBJECTS, folder)
    write_weights(folder / "model.safetensors", tensors)
    with write_atomically(folder / "config.yaml") as stream:
        values, stock = (yaml.safe_load(node.dump()) for node in (cfg, get_cfg()))
        stream.write(yaml.safe_dump(_portable(values, stock)).encode())


def _shrink(model: Captioner, tensors: dict[str, torch.Tensor]) -> None:
    leave_out_public_parts(model, tensors)
    for name, _ in model.named_parameters():
        if name in tensors and tensors[name].half().isfinite().all():
            tensors[name] = tensors[name].half()


def _forget_training(cfg: CfgNode) -> None:
    blank = default_config()
    cfg.DATASETS, cfg.OUTPUT_DIR = blank.DATASETS, blank.OUTPUT_DIR
    cfg.MODEL.DVFH.ENABLED = False
    cfg.MODEL.WEIGHTS = cfg.MODEL.OBJECTS.DETECTIONS = cfg.MODEL.PHRASE_MEMORY.FILE = ""
    for part, key in (("TIMM", "WEIGHTS"), ("PHRASE_MEMORY", "TEXT_TOWER")):
        if os.path.exists(source := cfg.MODEL[part][key]) or os.path.isabs(source):
            cfg.MODEL[part][key] = blank.MODEL[part][key]
    if not cfg.MODEL.OBJECTS.IN_ENCODER:
        for key in ("DETECTOR", "DETECTOR_WEIGHTS", "CLASSIFIER_WEIGHTS"):
            cfg.MODEL.OBJECTS[key] = blank.MODEL.OBJECTS[key]


def _bring_along(objects: CfgNode, folder: Path) -> None:
    """Copy a detector or a classifier that is a local file. `get_config` finds "./" in `folder`."""
    if os.path.isfile(objects.DETECTOR):
        detector = CfgNode(CfgNode.load_yaml_with_base(objects.DETECTOR, allow_unsafe=False))
        own_weights = detector.get("MODEL", {}).pop("WEIGHTS", "")
        objects.DETECTOR_WEIGHTS = objects.DETECTOR_WEIGHTS or own_weights
        detector.pop("OUTPUT_DIR", None)
        with write_atomically(folder / "detector.yaml") as stream:
            stream.write(detector.dump().encode())
        objects.DETECTOR = "./detector.yaml"
    for key in ("DETECTOR", "DETECTOR_WEIGHTS", "CLASSIFIER_WEIGHTS"):
        source = Path(objects[key])
        if objects[key] not in ("", "./detector.yaml") and source.exists():
            name = key.lower() + ("" if source.is_dir() else source.suffix)
            folder.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if source.is_dir() else shutil.copyfile)(source, folder / name)
            objects[key] = f"./{name}"


def _portable(values: dict[str, Any], stock: dict[str, Any]) -> dict[str, Any]:
    """Drop detectron2's unchanged keys, of which its versions have different sets."""
    kept = {}
    for key, value in values.items():
        default = stock.get(key, ...)
        if isinstance(default, dict):
            value, default = _portable(value, default), {}
        if value != default or key == "VERSION":
            kept[key] = value
    return kept

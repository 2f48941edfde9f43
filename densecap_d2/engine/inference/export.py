"""Writes a model for inference alone, with nothing in it of the training machine."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

import torch
import yaml
from detectron2.config import CfgNode, get_cfg

from ...config import default_config
from ...modeling import Captioner
from ...modeling.backbone.image_tower import repository_of_copy
from ...modeling.backbone.pretrained import leave_out_public_parts
from ...storage.files import require, write_atomically
from ...storage.outputs import require_empty_folder
from ...storage.weights_file import write_weights
from ..checkpoints import load_model

_OBJECT_SOURCES = ("DETECTOR", "DETECTOR_WEIGHTS", "CLASSIFIER_WEIGHTS")
_HUB_MODEL_FILES = ("*config.json", "*.index.json", "model*.safetensors", "pytorch_model*.bin")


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
        stream.write(yaml.safe_dump(_portable(_without_paths(values), stock)).encode())


def _shrink(model: Captioner, tensors: dict[str, torch.Tensor]) -> None:
    leave_out_public_parts(model, tensors)
    for name, _ in model.named_parameters():
        if name in tensors and tensors[name].half().isfinite().all():
            tensors[name] = tensors[name].half()


def _forget_training(cfg: CfgNode) -> None:
    blank = default_config()
    cfg.DATASETS, cfg.OUTPUT_DIR = blank.DATASETS, blank.OUTPUT_DIR
    cfg.TEST.VOCABULARY_FROM = blank.TEST.VOCABULARY_FROM
    cfg.MODEL.DVFH.ENABLED = False
    cfg.MODEL.WEIGHTS = cfg.MODEL.OBJECTS.DETECTIONS = cfg.MODEL.PHRASE_MEMORY.FILE = ""
    if _is_local(cfg.MODEL.TIMM.WEIGHTS):  # The export holds such a trunk's weights.
        cfg.MODEL.TIMM.WEIGHTS = blank.MODEL.TIMM.WEIGHTS
    memory = cfg.MODEL.PHRASE_MEMORY
    if _is_local(memory.TEXT_TOWER):  # Search by any other tower would be wrong.
        memory.TEXT_TOWER = repository_of_copy(memory.TEXT_TOWER)
    objects = cfg.MODEL.OBJECTS
    for key in _OBJECT_SOURCES:
        if not objects.IN_ENCODER:
            objects[key] = blank.MODEL.OBJECTS[key]
        elif os.path.isabs(objects[key]):
            require(Path(objects[key]), f"MODEL.OBJECTS.{key} names it, and the export needs it.")


def _is_local(source: str) -> bool:
    return os.path.exists(source) or os.path.isabs(source)


def _bring_along(objects: CfgNode, folder: Path) -> None:
    """Copy a detector or a classifier that is a local file. `get_config` finds "./" in `folder`."""
    if os.path.isfile(objects.DETECTOR):
        detector = CfgNode(CfgNode.load_yaml_with_base(objects.DETECTOR, allow_unsafe=False))
        own_weights = detector.get("MODEL", {}).pop("WEIGHTS", "")
        objects.DETECTOR_WEIGHTS = objects.DETECTOR_WEIGHTS or own_weights
        detector.pop("OUTPUT_DIR", None)
        with write_atomically(folder / "detector.yaml") as stream:
            stream.write(yaml.safe_dump(_without_paths(yaml.safe_load(detector.dump()))).encode())
        objects.DETECTOR = "./detector.yaml"
    for key in _OBJECT_SOURCES:
        source = Path(objects[key])
        if objects[key] not in ("", "./detector.yaml") and source.exists():
            name = key.lower() + ("" if source.is_dir() else source.suffix)
            folder.mkdir(parents=True, exist_ok=True)
            (_copy_hub_model if source.is_dir() else shutil.copyfile)(source, folder / name)
            objects[key] = f"./{name}"


def _copy_hub_model(source: Path, folder: Path) -> None:
    """Copy what loading a Hugging Face model needs, and none of the records of its training."""
    folder.mkdir()
    for path in (path for pattern in _HUB_MODEL_FILES for path in source.glob(pattern)):
        if path.suffix == ".json":
            values = _without_paths(json.loads(path.read_bytes()))
            (folder / path.name).write_text(json.dumps(values, indent=2), encoding="utf-8")
        else:
            shutil.copyfile(path, folder / path.name)


def _without_paths(values: dict[str, Any]) -> dict[str, Any]:
    """Drop each key whose value is an absolute path, or a list with one."""
    return {
        key: _without_paths(value) if isinstance(value, dict) else value
        for key, value in values.items()
        if not _names_a_path(value)
    }


def _names_a_path(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_names_a_path, value))
    return isinstance(value, str) and os.path.isabs(value)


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

"""Checks that each family of configs works on a device, before days are spent on training there."""

import argparse
import gc
import math
import os
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, cast
from unittest import mock

import torch
from detectron2.config import CfgNode
from detectron2.engine.hooks import CallbackHook
from detectron2.evaluation import DatasetEvaluator
from detectron2.structures import Instances
from torch import Tensor

from densecap_d2 import CaptionPredictor, CaptionTrainer
from densecap_d2.data import CaptionMapper, load_dataset
from densecap_d2.data.formats.predictions import prediction_records
from densecap_d2.engine.checkpoints import build_captioner, load_model
from densecap_d2.engine.devices import usable_device
from densecap_d2.engine.training.context import StorePlan, datasets_with_objects
from densecap_d2.modeling import Captioner, DenseCaptioner, Resampler

from .families import FAMILIES, SMALL_IMAGES, changed, family_config
from .measure import Figures, now, peak_mib
from .models import damp_residual_branches

# The largest distance from the CPU's results, as a share of their length.
_TOLERANCES = {"float32": 0.001, "mixed": 0.1}
_COMPARED_REGIONS = 8
_USED_SHARE_OF_VOCABULARY = 0.75


def gpu_check(args: argparse.Namespace) -> Figures:
    """Train, resume, evaluate and predict with each family of configs, and compare with the CPU.

    A family that fails does not stop the others. The figures name it under "failed".
    """
    device = usable_device(args.device)
    figures: Figures = {}
    failed = []
    for family in args.families or FAMILIES:
        start = time.monotonic()
        measured: Figures = {}
        with (
            tempfile.TemporaryDirectory() as folder,
            mock.patch.dict(os.environ, DENSECAP_CACHE=f"{folder}/cache"),
        ):
            try:
                cfg = family_config(family, Path(folder), small=args.small or device == "cpu")
                cfg.MODEL.DEVICE = device
                for stage in (_start_on_cpu, _train_mixed, _train_float32, _predict, _compare):
                    measured |= stage(cfg)
                    done = stage.__name__.replace("_", " ")
                    print(f"{family}:{done}, {time.monotonic() - start:.0f} s", file=sys.stderr)
                measured["seconds"] = time.monotonic() - start
            except Exception:
                print(f"{family} failed:\n{traceback.format_exc()}", file=sys.stderr)
                failed.append(family)
        figures |= {f"{family}/{name}": value for name, value in measured.items()}
    return figures | {"failed": failed}


class _CountPredictions(DatasetEvaluator):
    """Takes the place of scoring, which needs Java and is the same on every device."""

    def reset(self) -> None:
        self._count = 0

    def process(
        self, inputs: Sequence[Mapping[str, Any]], outputs: Sequence[Mapping[str, Any]]
    ) -> None:
        self._count += sum(map(len, map(prediction_records, inputs, outputs)))

    def evaluate(self) -> Figures:
        return {"check": {"predictions": self._count}}


class _Trainer(CaptionTrainer):
    @classmethod
    def build_model(cls, cfg: CfgNode) -> Captioner:
        model = super().build_model(cfg)
        damp_residual_branches(model)
        # Among thousands of words, a random sample would never earn a reward to learn from.
        if not cfg.MODEL.LSTM.SELF_CRITICAL:
            count = int(_USED_SHARE_OF_VOCABULARY * cfg.MODEL.VOCABULARY.CAPACITY)
            model.add_words(f"w{number}" for number in range(count))
        return model

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> DatasetEvaluator:
        return _CountPredictions()


def _start_on_cpu(cfg: CfgNode) -> Figures:
    """Fill the context stores on the device, and take a run's first step on the CPU."""
    for name in datasets_with_objects(cfg):
        StorePlan(cfg, name).fill()
    options = {"MODEL.DEVICE": "cpu", "SOLVER.IMS_PER_BATCH": 1, "DATALOADER.NUM_WORKERS": 0}
    first = changed(cfg, options | SMALL_IMAGES | {"DATASETS.TEST": ()})
    _resume(changed(first, {"MODEL.WEIGHTS": first.MODEL.WEIGHTS or _random_trunk(first)}), 0, 1)
    return {"batch": cfg.SOLVER.IMS_PER_BATCH}


def _random_trunk(cfg: CfgNode) -> str:
    """Write a backbone that stands in for a pretrained one, whose norms have seen data."""
    tensors = build_captioner(cfg).backbone.state_dict(prefix="backbone.")
    for name, tensor in tensors.items():
        if name.endswith("running_mean"):
            tensor.normal_(std=0.01)
    path = f"{cfg.OUTPUT_DIR}_backbone.pth"
    torch.save({"model": tensors}, path)
    return path


def _train_mixed(cfg: CfgNode) -> Figures:
    """Resume the run in mixed precision, and evaluate it."""
    cfg = changed(cfg, {"SOLVER.AMP.ENABLED": True, "SOLVER.CPU_BFLOAT16": True})
    return _named("train_mixed", _resume(cfg, 1, _steps(cfg)))


def _train_float32(cfg: CfgNode) -> Figures:
    """Resume the run without mixed precision."""
    cfg = changed(cfg, {"SOLVER.AMP.ENABLED": False, "DATASETS.TEST": ()})
    return _named("train_float32", _resume(cfg, 1 + _steps(cfg), 1 + _steps(cfg) // 2))


def _steps(cfg: CfgNode) -> int:
    """Allow for the steps that a GPU skips until its loss scale has fallen far enough."""
    return 2 if cfg.MODEL.DEVICE == "cpu" else 14


def _resume(cfg: CfgNode, first_step: int, steps: int) -> Figures:
    """Take so many more steps of the run, and check that they change the weights."""
    _forget_peak(cfg)
    trainer = _Trainer(changed(cfg, {"SOLVER.MAX_ITER": first_step + steps}))
    trainer.resume_or_load(resume=True)
    _require(trainer.start_iter == first_step, f"The run resumed at step {trainer.start_iter}.")
    model = cast(Captioner, trainer.model)
    weight = model.embedding.weight
    before: list[Tensor] = []
    times: list[float] = []

    def note(_: CaptionTrainer) -> None:
        if not before:
            before.append(weight.detach().clone())
        times.append(now())

    trainer.register_hooks([CallbackHook(before_step=note)])
    results = trainer.train()
    _require(not weight.equal(before[0]), f"None of {steps} steps changed the weights.")
    _require(all(w.isfinite().all() for w in model.parameters()), "A weight is not finite.")
    latest = {name: value for name, (value, _) in trainer.storage.latest().items()}
    figures = {"loss": latest["total_loss"]} | _peak(cfg)
    if steps > 1:
        seconds = statistics.median(end - start for start, end in pairwise(times))
        figures["images_per_second"] = cfg.SOLVER.IMS_PER_BATCH / seconds
    if scaler := trainer.state_dict()["_trainer"].get("grad_scaler"):
        figures["loss_scale"] = scaler["scale"]
    for resampler in model.parts(Resampler):
        figures["regions_replaced"] = int(resampler.tally[2])
    if cfg.DATASETS.TEST:
        _require(results["check"]["predictions"] > 0, "The evaluation has no prediction.")
        figures["validation_loss"] = latest.get("validation_loss", math.nan)
        _require(math.isfinite(figures["validation_loss"]), "There is no validation loss.")
    return figures


def _predict(cfg: CfgNode) -> Figures:
    """Caption the test pictures from their files, in one batch and in each precision."""
    return _predict_in(cfg, "float32") | _predict_in(cfg, "bfloat16")


def _predict_in(cfg: CfgNode, precision: str) -> Figures:
    _forget_peak(cfg)
    files = [record["file_name"] for record in load_dataset(cfg.DATASETS.TEST[0])]
    predictor = CaptionPredictor(_trained(cfg), precision=precision)
    for results in predictor.each(files):
        numbers = [
            x for result in results for x in (*result.get("bbox", ()), result.get("score", 0))
        ]
        _require(bool(numbers) and all(map(math.isfinite, numbers)), f"It predicts {results}.")
    start = now()
    rate = len(list(predictor.each(files))) / (now() - start)
    return _named(f"predict_{precision}", {"images_per_second": rate} | _peak(cfg))


def _compare(cfg: CfgNode) -> Figures:
    """Check that the device computes what the CPU does, from the same weights and image."""
    name, device = cfg.DATASETS.TEST[0], torch.device(cfg.MODEL.DEVICE)
    record = load_dataset(name)[0]
    if cfg.MODEL.OBJECTS.IN_ENCODER:
        record = record | {"objects": StorePlan(cfg, name).open()[0]}
    image = CaptionMapper(cfg, is_train=True)(record)
    model = load_model(changed(_trained(cfg), {"MODEL.DEVICE": "cpu"}))
    expected = _maps_and_losses(model, image)
    model.to(device)
    figures, half = {}, torch.bfloat16 if device.type == "cpu" else torch.float16
    for precision, tolerance in _TOLERANCES.items():
        with (
            torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
            torch.autocast(device.type, half, enabled=precision == "mixed"),
        ):
            actual = _maps_and_losses(model, image)
        for key, value in expected.items():
            distance = float((actual[key] - value).norm() / value.norm())
            _require(distance < tolerance, f"In {precision}, {key} differ by {distance:.2%}.")
            figures[f"{precision}_{key}_ppm_from_cpu"] = 1e6 * distance
    return figures


@torch.no_grad()
def _maps_and_losses(model: Captioner, image: dict[str, Any]) -> dict[str, Tensor]:
    """Return results that no random draw decides, and no near tie in NMS or between two words."""
    _, features = model.extract_features([image])
    if isinstance(model, DenseCaptioner):
        truth, heads = image["instances"][:_COMPARED_REGIONS].to(model.device), model.roi_heads
        objects = [image["objects"].to(model.device)] if "objects" in image else None
        boxes = Instances(truth.image_size, pred_boxes=truth.gt_boxes)
        regions = heads.regions_of(features, [boxes], objects)
        losses = heads.caption_head.loss(regions, list(truth.gt_captions))
    else:
        losses = model.losses([image])
    return {
        "maps": torch.cat([level.flatten().double().cpu() for level in features.values()]),
        "losses": torch.stack([loss.double().cpu() for loss in losses.values()]),
    }


def _named(prefix: str, figures: Figures) -> Figures:
    return {f"{prefix}_{name}": value for name, value in figures.items()}


def _trained(cfg: CfgNode) -> CfgNode:
    return changed(cfg, {"MODEL.WEIGHTS": f"{cfg.OUTPUT_DIR}/model_best.pth"})


def _forget_peak(cfg: CfgNode) -> None:
    if cfg.MODEL.DEVICE.startswith("cuda"):
        gc.collect()  # A trainer and its checkpointer refer to each other.
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(cfg.MODEL.DEVICE)


def _peak(cfg: CfgNode) -> Figures:
    """Return the most memory that a GPU's tensors have taken, or else the whole process."""
    if cfg.MODEL.DEVICE.startswith("cuda"):
        return {"peak_mib": torch.cuda.max_memory_allocated(cfg.MODEL.DEVICE) / 2**20}
    return {"peak_mib": peak_mib()}


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)

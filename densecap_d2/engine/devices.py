"""Fits a model and its arithmetic to the machine that it runs on."""

import logging
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import torch
from detectron2.config import CfgNode
from torch import nn

from ..choices import PRECISIONS, RUNTIMES
from ..errors import InputError
from ..modeling import Captioner, WordEmbedding

logger = logging.getLogger(__name__)

# In a smaller layer, rounding the input costs what the product saves.
MIN_QUANTIZED_WEIGHTS = 2**17


def usable_device(device: str) -> str:
    """Return `device` if PyTorch can put a tensor on it."""
    try:
        torch.empty(0, device=device)
    except (AssertionError, ImportError, RuntimeError) as error:
        raise InputError(
            f'The device "{device}" cannot be used: {str(error).splitlines()[0]}'
        ) from None
    return device


def default_batch_size(device: str) -> int:
    """Return how many images to run at once. A CPU gains nothing from more than a few."""
    return 4 if torch.device(device).type == "cpu" else 32


def device_for(runtime: str, device: str | None) -> str | None:
    """Return the device to run on, given the user's choices. None stands for the config's."""
    if runtime not in RUNTIMES:
        raise InputError(f'The runtime is "{runtime}". Use "torch" or "onnx".')
    if runtime == "onnx" and device not in (None, "cpu"):
        raise InputError(f'The runtime "onnx" is for the CPU. For "{device}", use "torch".')
    return "cpu" if runtime == "onnx" else device


def fit_to_machine(cfg: CfgNode) -> CfgNode:
    """Return a copy of `cfg` that uses no device and no precision that this machine lacks."""
    cfg = cfg.clone()
    cfg.defrost()
    if cfg.MODEL.DEVICE.startswith("cuda") and not torch.cuda.is_available():
        logger.info("There is no GPU, so the model runs on the CPU.")
        cfg.MODEL.DEVICE = "cpu"
    if not cfg.MODEL.DEVICE.startswith("cuda"):
        cfg.SOLVER.AMP.ENABLED = False
    if cfg.MODEL.DEVICE != "cpu":
        cfg.SOLVER.CPU_BFLOAT16 = False
    elif cfg.SOLVER.CPU_BFLOAT16 and not cpu_has_bfloat16():
        logger.info("This CPU has no bfloat16 instructions, so it trains in float32.")
        cfg.SOLVER.CPU_BFLOAT16 = False
    return cfg


def cpu_has_bfloat16() -> bool:
    """Return whether the CPU has the instructions without which bfloat16 is slower than float32."""
    flags = Path("/proc/cpuinfo")  # PyTorch has no public way to ask.
    return flags.exists() and "avx512_bf16" in flags.read_text()


def set_precision(model: Captioner, precision: str) -> Callable[[], AbstractContextManager[object]]:
    """Return a maker of contexts to run the model in. In "int8" it cannot be trained or saved."""
    if precision not in PRECISIONS or (precision == "int8" and model.device.type != "cpu"):
        raise InputError(
            f'The precision is "{precision}" and the device {model.device}. '
            'Use "float32", "bfloat16", or on a CPU "int8".'
        )
    if precision == "int8":
        _quantize(model)
    return partial(torch.autocast, model.device.type, torch.bfloat16, precision == "bfloat16")


def _quantize(model: Captioner) -> None:
    from torch.ao.quantization import per_channel_dynamic_qconfig, quantize_dynamic

    for embedding in model.parts(WordEmbedding):
        embedding.untie()
    chosen = [
        name
        for name, layer in model.named_modules()
        if type(layer) is nn.Linear and layer.weight.numel() >= MIN_QUANTIZED_WEIGHTS
    ]
    with warnings.catch_warnings(action="ignore"):  # PyTorch is moving it to a new package.
        quantize_dynamic(model, dict.fromkeys(chosen, per_channel_dynamic_qconfig), inplace=True)

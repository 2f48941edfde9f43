"""Fits a model and its arithmetic to the machine that it runs on."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from detectron2.config import CfgNode

from ..choices import RUNTIMES
from ..errors import InputError

logger = logging.getLogger(__name__)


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


def runtime_for(runtime: str | None, precision: str) -> str:
    """Return the runtime that was chosen, or else the one that has this precision."""
    return runtime or ("onnx" if precision == "int8" else "torch")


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


def precision_of(device: torch.device, precision: str) -> Callable[[], torch.autocast]:
    """Return what makes a context in which PyTorch runs a model in this precision."""
    if precision not in ("float32", "bfloat16"):
        raise InputError(
            f'The precision is "{precision}". The runtime "torch" takes "float32" or "bfloat16", '
            'and "onnx" takes "float32" or "int8".'
        )
    return partial(torch.autocast, device.type, torch.bfloat16, precision == "bfloat16")

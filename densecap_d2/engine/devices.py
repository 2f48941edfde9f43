"""Cheaper arithmetic."""

import warnings
from contextlib import AbstractContextManager

import torch
from detectron2.engine import SimpleTrainer
from torch import nn

from ..errors import InputError
from ..modeling import Captioner

PRECISIONS = ("float32", "int8", "bfloat16")

_MIN_WEIGHTS = 2**17  # in a smaller layer, rounding the input costs what the product saves


def cpu_has_bfloat16() -> bool:
    """Without instructions of its own, bfloat16 is several times slower than float32."""
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


class Bfloat16Loop(SimpleTrainer):
    """detectron2's `AMPTrainer` needs CUDA. bfloat16 has float32's range, so no loss is scaled."""

    def run_step(self) -> None:
        with torch.autocast("cpu", torch.bfloat16):
            super().run_step()


def set_precision(model: Captioner, precision: str) -> AbstractContextManager[object]:
    """Returns the context to run the model in. After "int8" it cannot be trained or saved."""
    if precision not in PRECISIONS or (precision == "int8" and model.device.type != "cpu"):
        raise InputError(
            f'The precision is "{precision}" and the device {model.device}. '
            'Use "float32", "bfloat16", or on a CPU "int8".'
        )
    if precision == "int8":
        _quantize(model)
    return torch.autocast(model.device.type, torch.bfloat16, enabled=precision == "bfloat16")


def _quantize(model: Captioner) -> None:
    from torch.ao.quantization import per_channel_dynamic_qconfig, quantize_dynamic

    model.embedding.untie()
    chosen = {
        name: per_channel_dynamic_qconfig
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear)
        and layer.weight.numel() >= _MIN_WEIGHTS
        # It is used in slices, which a packed matrix does not allow.
        and not name.endswith("cross_attention.qkv")
    }
    for name in chosen:
        model.get_submodule(name).__class__ = nn.Linear  # PyTorch quantises no subclass
    with warnings.catch_warnings(action="ignore"):  # that PyTorch is moving it to a new package
        quantize_dynamic(model, chosen, inplace=True)

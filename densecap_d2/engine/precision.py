"""Cheaper arithmetic for inference."""

import warnings
from contextlib import AbstractContextManager

import torch
from torch import nn

from ..errors import InputError
from ..modeling import Captioner

PRECISIONS = ("float32", "int8", "bfloat16")

_MIN_WEIGHTS = 2**17  # in a smaller layer, rounding the input costs what the product saves


def set_precision(model: Captioner, precision: str) -> AbstractContextManager[object]:
    """Returns the context to run the model in. After "int8" it cannot be trained or saved."""
    needs = {"float32": model.device.type, "int8": "cpu", "bfloat16": "cuda"}
    if needs.get(precision) != model.device.type:
        raise InputError(
            f'The precision is "{precision}" and the device {model.device}. '
            'Use "float32"; "int8" on a CPU; or "bfloat16" on CUDA.'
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

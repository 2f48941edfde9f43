"""Builds the optimiser."""

from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.solver.build import (
    get_default_optimizer_params,
    maybe_add_gradient_clipping,
    reduce_param_groups,
)
from torch import nn

from ...errors import InputError
from ...modeling import Captioner


def build_optimizer(cfg: CfgNode, model: Captioner) -> torch.optim.Optimizer:
    """Return the optimiser, with learning rates of their own for the backbone and the trunk."""
    solver = cfg.SOLVER
    factors = dict.fromkeys(model.backbone.parameters(), solver.BACKBONE_LR_FACTOR)
    for weight in getattr(model.backbone, "trunk", model.backbone).parameters():
        factors[weight] *= solver.TRUNK_LR_FACTOR
    for weight, factor in factors.items():
        if not factor:
            weight.requires_grad_(False)  # which saves its share of the backward pass
    groups = get_default_optimizer_params(
        model,
        base_lr=solver.BASE_LR,
        weight_decay_norm=solver.WEIGHT_DECAY_NORM,
        bias_lr_factor=solver.BIAS_LR_FACTOR,
        weight_decay_bias=solver.WEIGHT_DECAY_BIAS,
    )
    groups = reduce_param_groups(
        [
            group | {"params": [weight], "lr": group["lr"] * factors.get(weight, 1)}
            for group in groups
            for weight in group["params"]
        ]
    )

    options: dict[str, Any] = {"lr": solver.BASE_LR, "weight_decay": solver.WEIGHT_DECAY}
    kind: type[torch.optim.Optimizer]
    if solver.OPTIMIZER.lower() == "sgd":
        kind = torch.optim.SGD
        options |= {"momentum": solver.MOMENTUM, "nesterov": solver.NESTEROV}
    elif solver.OPTIMIZER.lower() in ("adam", "adamw"):
        kind = torch.optim.Adam if solver.OPTIMIZER.lower() == "adam" else torch.optim.AdamW
        # Under mixed precision a fused step unscales the gradients itself, after the clipping.
        options |= {"fused": not solver.AMP.ENABLED}
    else:
        raise InputError(f'SOLVER.OPTIMIZER is "{solver.OPTIMIZER}". Use "SGD", "Adam" or "AdamW".')
    optimizer: torch.optim.Optimizer = maybe_add_gradient_clipping(cfg, kind)(groups, **options)

    def clip(*_: object) -> None:
        nn.utils.clip_grad_norm_(learning, solver.MAX_GRADIENT_NORM, foreach=True)

    if solver.MAX_GRADIENT_NORM:
        learning = [weight for group in groups for weight in group["params"]]
        optimizer.register_step_pre_hook(clip)
    optimizer.register_load_state_dict_pre_hook(_keep_implementation)
    return optimizer


def _keep_implementation(optimizer: torch.optim.Optimizer, saved: dict[str, Any]) -> None:
    """Keep a checkpoint from deciding whether steps are fused, which depends on the precision."""
    fused = {"fused": optimizer.defaults.get("fused")}
    saved["param_groups"] = [group | fused for group in saved["param_groups"]]

"""Defines the parts whose weights are public, and so come from a hub or a folder."""

import logging
import os
from collections.abc import MutableMapping
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import WeightsError
from ...storage.weights_file import Weights, digest_tensors, tensor_to_text, text_to_tensor

logger = logging.getLogger(__name__)

_DIGEST = "left_out_digest"


class PretrainedPart(nn.Module):
    """Wraps a `network` that never runs on random weights unless it was built to.

    Building it reads no file and no network. If no checkpoint has filled it by its first use, it
    then loads the `weights` that it is named after.
    """

    network: Any

    def __init__(self, weights: str) -> None:
        """Note the source: "timm", a Hugging Face repository, a folder or a file; "" for none."""
        super().__init__()
        self.weights = weights
        self._is_filled = not weights
        self._checked_digest = ""
        self.register_load_state_dict_pre_hook(_before_load)

    def pretrained_weights(self) -> Weights:
        """Return the tensors of `network` as `weights` holds them."""
        raise NotImplementedError

    def load_pretrained(self) -> None:
        """Load the weights that this part is named after."""
        if self.weights:
            logger.info('Loading the pretrained weights "%s".', self.weights)
            self.network.load_state_dict(self.pretrained_weights())
        self._is_filled = True

    def ensure_filled(self) -> None:
        """Load the pretrained weights, unless they or a checkpoint's are loaded."""
        if not self._is_filled:
            with torch.random.fork_rng(devices=[]):  # Building a network draws random numbers.
                self.load_pretrained()


def leave_out_public_parts(model: nn.Module, tensors: MutableMapping[str, Tensor]) -> None:
    """Put a digest in the place of each frozen part that still has its hub's weights."""
    for name, part in model.named_modules():
        if not isinstance(part, PretrainedPart) or any(p.requires_grad for p in part.parameters()):
            continue
        if part.weights and not os.path.exists(part.weights):
            ours = digest_tensors("", part.network.state_dict().values())
            if ours == digest_tensors("", part.pretrained_weights().values()):
                _replace_by_digest(tensors, name, ours)


def parameters_as_loaded(model: nn.Module) -> Weights:
    """Return the parameters, with a digest in the place of each part that loading has checked."""
    tensors: Weights = dict(model.named_parameters())
    for name, part in model.named_modules():
        if isinstance(part, PretrainedPart) and part._checked_digest:
            _replace_by_digest(tensors, name, part._checked_digest)
    return tensors


def _replace_by_digest(tensors: MutableMapping[str, Tensor], part: str, digest: str) -> None:
    for key in [key for key in tensors if key.startswith(f"{part}.")]:
        del tensors[key]
    tensors[f"{part}.{_DIGEST}"] = text_to_tensor(digest)


def _before_load(part: PretrainedPart, tensors: Weights, prefix: str, *_: Any) -> None:
    """Undo `leave_out_public_parts`, and note whether these tensors fill the part."""
    part._checked_digest = ""
    if prefix + _DIGEST in tensors:
        public = part.pretrained_weights()
        part._checked_digest = digest_tensors("", public.values())
        if part._checked_digest != tensor_to_text(tensors.pop(prefix + _DIGEST)):
            raise WeightsError(
                f'"{part.weights}" does not hold the trunk that this model was trained on. '
                "Give a folder with that one as --trunk, or as MODEL.TIMM.WEIGHTS."
            )
        tensors.update({f"{prefix}network.{key}": value for key, value in public.items()})
    part._is_filled |= all(prefix + key in tensors for key, _ in part.named_parameters())

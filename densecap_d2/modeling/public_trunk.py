"""A frozen trunk whose weights are public need not travel in an exported model."""

import os
from collections.abc import Iterator, MutableMapping
from typing import Any

from torch import Tensor, nn

from ..errors import WeightsError
from .backbone import FrozenTrunk, TimmTrunk
from .backbone.frozen import digest_tensors
from .text_buffer import read_text, text_buffer, write_text

_DIGEST = "left_out_digest"


def leave_out_public_trunks(model: nn.Module, tensors: MutableMapping[str, Tensor]) -> None:
    """Put a digest in the place of each frozen trunk that still has its hub's weights."""
    for prefix, trunk in _frozen_trunks(model):
        if trunk.weights and not os.path.exists(trunk.weights):
            ours = _digest(trunk)
            if ours == _digest(trunk.pretrained()):
                for name in trunk.state_dict(prefix=prefix):
                    del tensors[name]
                tensors[prefix + _DIGEST] = text_buffer(len(ours))
                write_text(tensors[prefix + _DIGEST], ours)


def fetch_public_trunks(model: nn.Module, tensors: MutableMapping[str, Tensor], *_: Any) -> None:
    """Undo `leave_out_public_trunks`, just before the tensors are loaded."""
    for prefix, trunk in _frozen_trunks(model):
        if prefix + _DIGEST in tensors:
            network = trunk.pretrained()
            if _digest(network) != read_text(tensors.pop(prefix + _DIGEST)):
                raise WeightsError(
                    f'"{trunk.weights}" does not hold the trunk that this model was trained on. '
                    "Give a folder with that one as --trunk, or as MODEL.TIMM.WEIGHTS."
                )
            tensors.update(network.state_dict(prefix=f"{prefix}network."))


def _frozen_trunks(model: nn.Module) -> Iterator[tuple[str, TimmTrunk]]:
    for name, part in model.named_modules():
        if isinstance(part, FrozenTrunk) and isinstance(part.trunk, TimmTrunk):
            yield f"{name}.trunk.", part.trunk


def _digest(network: nn.Module) -> str:
    return digest_tensors("", network.state_dict().values())

"""Refuses to run on weights that detectron2 would let pass with a warning."""

import logging
from typing import Any

from torch import Tensor, nn

from ..config.settings import Settings, decode_record, encode_record
from ..errors import WeightsError
from .backbone import ACNBackbone

logger = logging.getLogger(__name__)

# Fine-tuning may change how boxes are pooled and encoded, since it trains those layers again.
_RELEARNED = ("MODEL.ANCHOR_GENERATOR.OFFSET", "MODEL.RPN.", "MODEL.ROI_", "MODEL.FPN.")


class WeightCheck(nn.Module):
    """Stores a format version and the settings that give the weights their meaning.

    Attributes:
        loaded: whether any weights have been loaded.
        missing: the tensors that the last load left as they were.
    """

    record: Tensor

    def __init__(self, model: nn.Module, settings: Settings) -> None:
        super().__init__()
        self._settings = dict(settings)
        self.register_buffer("record", encode_record(settings))
        self.loaded = False
        self.missing: list[str] = []
        self._differences: dict[str, str] = {}
        model.register_load_state_dict_post_hook(self._after_load)

    def require_complete(self) -> None:
        """Raise unless the last load filled every tensor, from a model with the same settings."""
        _refuse(list(self._differences.values()))
        if self.missing:
            raise WeightsError(
                f"The checkpoint lacks {len(self.missing)} of the model's tensors, or has them in "
                f"another shape: {', '.join(self.missing[:4])}. Use the config.yaml of its run."
            )

    def require_trainable(self) -> None:
        """Raise if the loaded weights differ in a setting that training does not make up for."""
        _refuse([text for key, text in self._differences.items() if not key.startswith(_RELEARNED)])
        for text in self._differences.values():
            logger.warning("%s. Training has to learn the boxes again.", text)

    def accept(self) -> None:
        """Take whatever was loaded, such as a trunk alone, as this model's weights."""
        self.missing, self._differences = [], {}

    def _after_load(self, model: nn.Module, incompatible: Any) -> None:
        loaded = self.record.clone()
        self.record.copy_(encode_record(self._settings))
        self.loaded = True
        self.missing = list(incompatible.missing_keys)
        has_acn = any(isinstance(part, ACNBackbone) for part in model.modules())
        self._differences = {
            key: f"{key} is {value!r} in the checkpoint and {self._settings[key]!r} in the config"
            for key, value in decode_record(loaded).items()
            if self._settings.get(key, value) != value
            and (has_acn or not key.startswith("MODEL.ACN."))
        }


def _refuse(differences: list[str]) -> None:
    if differences:
        raise WeightsError(f"The checkpoint does not fit the config: {'; '.join(differences)}.")

"""Refuses to run on weights that detectron2 would let pass with a warning."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from detectron2.config import CfgNode
from torch import Tensor, nn

from ..config import leaves
from ..errors import WeightsError
from .text_buffer import read_text, text_buffer, write_text

CHECKPOINT_FORMAT = 1
_RECORD_BYTES = 8192


def settings_of(cfg: CfgNode, keys: Iterable[str]) -> dict[str, Any]:
    """The values of `keys` and of all keys under them, as they come back from a checkpoint."""
    return dict(json.loads(json.dumps(dict(pair for key in keys for pair in leaves(cfg, key)))))


class WeightCheck(nn.Module):
    """Stores a format version and the settings that give the weights their meaning."""

    record: Tensor

    def __init__(self, model: nn.Module, settings: Mapping[str, Any]) -> None:
        super().__init__()
        self._settings = dict(settings)
        self.register_buffer("record", text_buffer(_RECORD_BYTES))
        self._write_record()
        self.missing: list[str] = []
        self.loaded = False
        self.differences: list[str] = []
        model.register_load_state_dict_post_hook(self._after_load)

    def require_complete(self) -> None:
        """Raise unless the last load filled every tensor, from a model with the same settings."""
        self.require_same_settings()
        if self.missing:
            raise WeightsError(
                f"The checkpoint lacks {len(self.missing)} of the model's tensors, or has them in "
                f"another shape: {', '.join(self.missing[:4])}. Use the config.yaml of its run."
            )

    def require_same_settings(self) -> None:
        if self.differences:
            raise WeightsError(
                f"The checkpoint does not fit the config: {'; '.join(self.differences)}."
            )

    def accept(self) -> None:
        """Training makes whatever was loaded, such as a trunk alone, into this model's weights."""
        self.missing, self.differences = [], []

    def _write_record(self) -> None:
        record = {"format": CHECKPOINT_FORMAT, "settings": self._settings}
        write_text(self.record, json.dumps(record))

    def _after_load(self, model: nn.Module, incompatible: Any) -> None:
        stored = json.loads(read_text(self.record))
        self._write_record()
        if stored["format"] > CHECKPOINT_FORMAT:
            raise WeightsError(
                f"The checkpoint has format {stored['format']}, and this densecap_d2 reads up to "
                f"{CHECKPOINT_FORMAT}. Upgrade densecap_d2."
            )
        self.loaded = True
        self.missing = list(incompatible.missing_keys)
        self.differences = [
            f"{key} is {value!r} in the checkpoint and {self._settings[key]!r} in the config"
            for key, value in stored["settings"].items()
            if self._settings.get(key, value) != value
        ]

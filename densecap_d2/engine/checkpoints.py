"""Loads models, and saves checkpoints that a kill or a full disk cannot leave half written."""

import json
import logging
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from detectron2.utils import comm

from ..config import first_default_config, get_config, leaves
from ..errors import IMPORT_CURE, InputError, WeightsError
from ..modeling import Captioner
from ..storage.checkpointer import SafeCheckpointer
from ..storage.checksums import is_whole_checkpoint
from ..storage.files import StrPath, require, write_atomically
from ..storage.weights_file import Weights, digest_tensors
from .devices import usable_device

logger = logging.getLogger(__name__)


class AtomicCheckpointer(SafeCheckpointer):
    """Writes each file whole or not at all, and resumes from the newest one that is whole."""

    def save(self, name: str, **extra: Any) -> None:
        """Write all that resuming needs, and then point `last_checkpoint` to it."""
        if not self.save_to_disk:
            return
        states = {key: part.state_dict() for key, part in self.checkpointables.items()}
        self._write(name, **states, **extra)
        with write_atomically(Path(self.save_dir, "last_checkpoint")) as stream:
            stream.write(f"{name}.pth".encode())

    def _write(self, name: str, **extra: Any) -> None:
        path = Path(self.save_dir, f"{name}.pth")
        logger.info("Saving %s", path)
        with write_atomically(path) as stream:
            torch.save({"model": self.model.state_dict(), **extra}, stream)

    def save_if_best(self, score: float, step: int) -> None:
        """Write `model_best.pth`, unless it has this score or a better one."""
        path = Path(self.save_dir, "model_best.pth")
        if comm.is_main_process() and not (
            is_whole_checkpoint(path)
            and torch.load(path, "cpu", weights_only=True, mmap=True)["score"] >= score
        ):
            self._write("model_best", iteration=step, score=score)

    def remove_partial_files(self) -> None:
        """Remove what a kill in the middle of a save has left."""
        for path in Path(self.save_dir).glob(".*.partial"):
            path.unlink()

    def periodic_files(self) -> list[Path]:
        """Return the numbered checkpoints, the oldest first."""
        return sorted(Path(self.save_dir).glob("model_[0-9][0-9][0-9][0-9][0-9][0-9][0-9].pth"))

    def has_checkpoint(self) -> bool:
        return bool(self._resumable_files())

    def get_checkpoint_file(self) -> str:
        """Return the newest checkpoint that is whole."""
        for path in self._resumable_files():
            if is_whole_checkpoint(path):
                return str(path)
            logger.warning("%s is damaged. Trying the checkpoint before it.", path)
        raise WeightsError(f"Every checkpoint in {self.save_dir} is damaged.")

    def load(self, path: str, *args: Any, **kwargs: Any) -> dict[str, Any]:
        if path and "://" not in path:
            require(Path(path.partition("?")[0]), "MODEL.WEIGHTS names it.")
        return dict(super().load(path, *args, **kwargs))

    def _resumable_files(self) -> list[Path]:
        folder = Path(self.save_dir)
        names = [path.name for path in reversed(self.periodic_files())]
        if (folder / "last_checkpoint").exists():
            names.insert(0, (folder / "last_checkpoint").read_text(errors="replace").strip())
        present = {path.name for path in folder.glob("*.pth")}
        return [
            folder / name for name in dict.fromkeys([*names, "model_final.pth"]) if name in present
        ]


def model_config(
    model: StrPath | CfgNode, *, device: str | None = None, trunk: StrPath | None = None
) -> CfgNode:
    """Return a model's config, or a copy of a `cfg`, with its device and its trunk's folder set."""
    cfg = model.clone() if isinstance(model, CfgNode) else get_config(model)
    cfg.defrost()
    if trunk:
        cure = f"The trunk is a folder with the model.safetensors of {cfg.MODEL.TIMM.WEIGHTS}."
        cfg.MODEL.TIMM.WEIGHTS = str(require(Path(trunk), cure))
        if cfg.MODEL.PHRASE_MEMORY.ENABLED:
            cfg.MODEL.PHRASE_MEMORY.TEXT_TOWER = cfg.MODEL.TIMM.WEIGHTS
    cfg.MODEL.DEVICE = usable_device(device or cfg.MODEL.DEVICE)
    return cfg


def build_captioner(cfg: CfgNode) -> Captioner:
    """Return the config's model, or say which of its parts is not registered."""
    try:
        model = build_model(cfg)
    except KeyError as error:
        if "registry" not in str(error):  # detectron2's registries have no error of their own.
            raise
        raise InputError(f"{error.args[0]} {IMPORT_CURE}") from None
    if not isinstance(model, Captioner):
        raise InputError(
            f'MODEL.META_ARCHITECTURE is "{cfg.MODEL.META_ARCHITECTURE}", not a captioner.'
        )
    return model


def load_model(cfg: CfgNode) -> Captioner:
    """Return the model with the weights of `MODEL.WEIGHTS`, ready to predict."""
    if not cfg.MODEL.WEIGHTS:
        raise WeightsError(
            "MODEL.WEIGHTS is empty. Give a trained model: its folder or checkpoint."
        )
    model = build_captioner(cfg).eval()
    AtomicCheckpointer(model).load(cfg.MODEL.WEIGHTS)
    model.weight_check.require_complete()
    return model


def model_digest(cfg: CfgNode, parameters: Weights) -> str:
    """Return a name that changes with the weights and the settings that predictions depend on.

    A stored index is found by it, so neither a later release's key nor its default may change it.
    """
    ours, usual = (
        {
            key: json.dumps(value)
            for top in ("MODEL", "INPUT", "TEST")
            for key, value in leaves(c, top)
        }
        for c in (cfg, first_default_config())
    )
    places: tuple[str, ...] = "MODEL.WEIGHTS", "MODEL.TIMM.WEIGHTS", "MODEL.DEVICE"
    places += "MODEL.PHRASE_MEMORY.FILE", "MODEL.PHRASE_MEMORY.TEXT_TOWER"
    changed = sorted(pair for pair in ours.items() - usual.items() if pair[0] not in places)
    return digest_tensors(json.dumps(changed), (parameters[key] for key in sorted(parameters)))

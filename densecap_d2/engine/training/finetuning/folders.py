"""Keeps a fine-tuning's split and checkpoints, and refuses to resume it on other inputs."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ....data.formats.predictions import write_predictions
from ....errors import InputError, OutputError
from ....storage.outputs import is_own, require_empty_folder
from .split import Record, Split

RESUME_CURE = "Go on with the same labels and flags, or start again with another --output."


class RunFolder:
    """Knows the files of `training/` in the report's folder.

    They name the user's photographs, so they lie outside the model's folder, which is handed on.

    Attributes:
        training, held_out: the label files of the two sides of the split.
    """

    def __init__(self, report: Path) -> None:
        self.path = report / "training"
        self.training, self.held_out = self.path / "train.json", self.path / "held_out.json"

    def require_free(self, output: Path, *, resume: bool) -> None:
        """Refuse the model's folder or the report's if it holds anything but a run to resume."""
        report, former = self.path.parent, output / self.path.name
        if report.resolve().is_relative_to(output.resolve()):
            raise InputError(
                f"The report shows your photographs, so it cannot lie in {output}, which is to "
                "hold only the model. Choose another --report."
            )
        if (output / "model.safetensors").exists():
            raise InputError(f"{output} holds a model already. Choose another folder.")
        if (
            resume
            and (former / "last_checkpoint").exists()
            and (former / self.held_out.name).exists()
        ):
            require_empty_folder(report, "Choose another --report.")
            make_folder(report)
            shutil.move(former, self.path)  # Version 0.1 kept the run in the model's folder.
        require_empty_folder(output)
        if not (self._has_checkpoint() or is_own(self.training, "finetune")):
            require_empty_folder(report, "Choose another --report.")
        elif not self._has_checkpoint() and (report / "report.html").exists():
            require_empty_folder(report, "Delete this earlier report, or choose another --report.")
        elif not resume:
            require_empty_folder(report, "Go on with --resume, or choose another --output.")

    def record(self, split: Split) -> Split:
        """Write the split and return it. A run with a checkpoint keeps the sides that it had."""
        if self._has_checkpoint():
            split = self._as_stored([*split.training, *split.held_out])
        write_predictions(self.training, split.training, "finetune", force=True)
        write_predictions(self.held_out, split.held_out, "finetune", force=True)
        return split

    def delete_checkpoints(self) -> None:
        """Delete the checkpoints, once the model is exported."""
        for path in [*self.path.glob("model_*.pth"), self.path / "last_checkpoint"]:
            path.unlink()

    def _has_checkpoint(self) -> bool:
        return (self.path / "last_checkpoint").exists()

    def _as_stored(self, records: list[Record]) -> Split:
        try:
            sides = [json.loads(path.read_bytes()) for path in (self.training, self.held_out)]
        except (OSError, ValueError) as error:
            raise InputError(f"The split in {self.path} cannot be read: {error}") from None
        then, now = _labels(record for side in sides for record in side), _labels(records)
        if changed := [key for key in then | now if then.get(key) != now.get(key)]:
            raise InputError(
                f"The labels of {len(changed)} images, such as {changed[0]}, are not those that "
                f"the run in {self.path} began with. {RESUME_CURE}"
            )
        by_id = {record["image_id"]: record for record in records}
        return Split(*([by_id[record["image_id"]] for record in side] for side in sides))


def make_folder(path: Path) -> None:
    """Make a folder now, so that a place that cannot be written is found before the training."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(f"{path} cannot be written: {error.strerror}.") from None


def _labels(records: Iterable[Record]) -> dict[Any, Any]:
    return {
        record["image_id"]: (
            record.get("split"),
            sorted((list(region["bbox"]), region["caption"]) for region in record["annotations"]),
        )
        for record in records
    }

"""Draws what the model makes of the first evaluation images."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm
from detectron2.utils.events import get_event_storage

from ...data import read_image
from ...visualization import draw_regions, save_picture

_IMAGES = 8
_REGIONS = 8


class SampleWriter(DatasetEvaluator):
    """Writes the pictures into `folder`, and with their captions' text into TensorBoard."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.reset()

    def reset(self) -> None:
        self._samples: list[tuple[str, Any]] = []

    def process(
        self, inputs: Sequence[Mapping[str, Any]], outputs: Sequence[Mapping[str, Any]]
    ) -> None:
        for image, output in zip(inputs, outputs, strict=True):
            if len(self._samples) < _IMAGES and comm.is_main_process():
                self._samples.append((image["file_name"], output))

    def evaluate(self) -> None:
        if not self._samples:
            return
        from torch.utils.tensorboard import SummaryWriter  # Prediction need not wait for it.

        with SummaryWriter(str(self._folder)) as board:
            for number, (file_name, output) in enumerate(self._samples, 1):
                boxes, lines = _shown(output)
                picture = draw_regions(read_image(file_name), boxes, lines)
                save_picture(picture, self._folder / f"sample_{number}.png", "train", force=True)
                tag, step = f"samples/{number}", _step()
                board.add_image(tag, np.asarray(picture), step, dataformats="HWC")
                # TensorBoard reads Markdown, which leaves indented lines as they are.
                board.add_text(tag, "\n".join(f"    {line}" for line in lines), step)


def _shown(output: Mapping[str, Any]) -> tuple[list[list[float]], list[str]]:
    if "instances" not in output:
        return [], [output["caption"]]
    instances = output["instances"][:_REGIONS]
    rows = zip(instances.pred_captions, instances.scores.tolist(), strict=True)
    return instances.pred_boxes.tensor.tolist(), [f"{text} ({score:.2f})" for text, score in rows]


def _step() -> int:
    try:
        return int(get_event_storage().iter)
    except AssertionError:  # evaluation without training
        return 0

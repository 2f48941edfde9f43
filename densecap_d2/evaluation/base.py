import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from ..data.predictions import prediction_records, write_predictions
from ..errors import JavaError
from ..files import StrPath


class SavingEvaluator(DatasetEvaluator):
    """Gathers the predictions of all processes, and writes them to disk before it scores them."""

    def __init__(self, dataset_name: str, output_dir: StrPath | None = None) -> None:
        """
        Args:
            output_dir: where `predictions.json` is written before scoring starts. Without it, the
                file is written to a temporary folder, which is kept if scoring fails.
        """
        self._dataset_name = dataset_name
        self._output_dir = output_dir
        self.reset()

    def reset(self) -> None:
        self._records: list[dict[str, Any]] = []

    def process(
        self, inputs: Sequence[Mapping[str, Any]], outputs: Sequence[Mapping[str, Any]]
    ) -> None:
        for image, output in zip(inputs, outputs, strict=True):
            self._records += prediction_records(image, output)

    def evaluate(self) -> dict[str, dict[str, float]] | None:
        shares = comm.gather(self._records)
        if not comm.is_main_process():
            return None
        # Equal scores keep this order, which must not depend on the number of processes.
        records = sorted((r for share in shares for r in share), key=lambda r: str(r["image_id"]))
        folder = Path(self._output_dir or tempfile.mkdtemp(prefix="densecap-"))
        path = folder / "predictions.json"
        write_predictions(path, records)
        try:
            results = self._score(records)
        except JavaError as error:
            raise JavaError(
                f"{error}\nThe predictions are saved. Score them with: "
                f"densecap score --truth {self._dataset_name} --predictions {path}"
            ) from None
        if not self._output_dir:
            path.unlink()
            folder.rmdir()
        return results

    def _score(self, records: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, float]]:
        raise NotImplementedError

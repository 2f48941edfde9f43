"""Provides the detectron2 evaluators of dense and of whole-image captions."""

import logging
import shlex
import shutil
import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from ..data import load_dataset
from ..data.formats.fields import image_id
from ..data.formats.predictions import parse_prediction, prediction_records, write_predictions
from ..errors import JavaError
from ..metrics import (
    Meteor,
    match_predictions,
    mismatch_warnings,
    rare_word_recall,
    score_image_captions,
)
from ..metrics.dense import require_protocol
from ..storage.files import StrPath
from ..text import tokenize
from .truth import scoring_vocabulary, true_captions, true_images

logger = logging.getLogger(__name__)


class SavingEvaluator(DatasetEvaluator):
    """Gathers the predictions of all processes, and writes them to disk before it scores them."""

    def __init__(self, dataset_name: str, output_dir: StrPath | None = None) -> None:
        """Begin with no prediction.

        Args:
            output_dir: where `predictions.json` is written before scoring starts. Without it, the
                file is written to a temporary folder, which is kept if scoring fails.
        """
        self._dataset_name = dataset_name
        self._output_dir = output_dir
        self._score_flags: list[str] = []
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
        write_predictions(path, records, "train", force=True)
        try:
            results = self._score(records)
        except JavaError as error:
            flags = ["--truth", self._dataset_name, "--predictions", str(path), *self._score_flags]
            raise JavaError(
                f"{error}\nThe predictions are saved. Score them with: "
                f"densecap score {shlex.join(flags)}"
            ) from None
        if not self._output_dir:
            shutil.rmtree(folder)
        return results

    def _score(self, records: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, float]]:
        raise NotImplementedError


class DenseCaptionEvaluator(SavingEvaluator):
    """Computes the mAP of "instances" that have `pred_boxes`, `scores` and `pred_captions`.

    `evaluate` returns {"dense_captions": {"mAP", "detection_mAP", "words_used",
    "vocabulary_used", "rare_word_recall"}}. All but the number of words are in percent.
    "vocabulary_used" is a share of the model's vocabulary or, for another package's model, of the
    true phrases' words.
    """

    def __init__(
        self,
        dataset_name: str,
        output_dir: StrPath | None = None,
        *,
        protocol: str = "standard",
        image_root: str = "",
        vocabulary_from: Sequence[str] = (),
    ) -> None:
        """Begin with no prediction.

        Args:
            output_dir: where `predictions.json` is written before scoring starts.
            protocol: "standard"; "lua", which adds the original evaluator's indexing slip; or
                "published", which also drops long phrases and replaces rare words.
            image_root: the images' folder, if `dataset_name` is a file whose boxes need sizes.
            vocabulary_from: the data sets or files in which "published" counts words. By default
                all the splits of a built-in data set, or else `dataset_name` alone.
        """
        super().__init__(dataset_name, output_dir)
        require_protocol(protocol)
        self._vocabulary_from = vocabulary_from
        self._score_flags = ["--protocol", protocol]
        if vocabulary_from:
            self._score_flags += ["--vocabulary-from", *vocabulary_from]
        self._protocol, self._image_root = protocol, image_root
        self._model_vocabulary: Collection[str] | None = None

    def process(
        self, inputs: Sequence[Mapping[str, Any]], outputs: Sequence[Mapping[str, Any]]
    ) -> None:
        super().process(inputs, outputs)
        for output in outputs:
            self._model_vocabulary = getattr(output["instances"].pred_captions, "vocabulary", None)

    def _score(self, records: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, float]]:
        truth = true_images(load_dataset(self._dataset_name, self._image_root, boxes=True))
        predictions = [parse_prediction(record) for record in records]
        for warning in mismatch_warnings(truth, predictions):
            logger.warning(warning)
        with Meteor() as meteor:
            known = scoring_vocabulary(self._protocol, self._dataset_name, self._vocabulary_from)
            matches = match_predictions(
                truth, predictions, meteor.sentence_scores, self._protocol, known
            )
        scores = matches.scores()
        if known is not None:  # The recall of rare words needs those words back, and no METEOR.
            matches = match_predictions(truth, predictions, lambda pairs: [0.0] * len(pairs))

        used = {word for caption in {p.caption for p in predictions} for word in tokenize(caption)}
        vocabulary = set(
            self._model_vocabulary
            or (word for image in truth for phrase in image.phrases for word in tokenize(phrase))
        )
        figures = {
            "mAP": scores.mAP,
            "detection_mAP": scores.detection_mAP,
            "words_used": len(used),
            "vocabulary_used": 100 * len(used & vocabulary) / max(len(vocabulary), 1),
            "rare_word_recall": rare_word_recall(truth, matches),
        }
        return {"dense_captions": figures}


class ImageCaptionEvaluator(SavingEvaluator):
    """Computes COCO's scores of outputs that have a "caption".

    `evaluate` returns {"image_captions": {"BLEU1" to "BLEU4", "METEOR", "ROUGE_L", "CIDErD"}} in
    percent, and "SPICE" too where DENSECAP_CORENLP is set.
    """

    def _score(self, records: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, float]]:
        truth = true_captions(load_dataset(self._dataset_name, boxes=False))
        captions = {image_id(record["image_id"]): record["caption"] for record in records}
        with Meteor() as meteor:
            return {"image_captions": score_image_captions(truth, captions, meteor)}

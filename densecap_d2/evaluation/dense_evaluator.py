import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ..data import load_dataset
from ..data.predictions import parse_prediction
from ..files import StrPath
from ..metrics import Meteor, match_predictions, rare_word_recall, suspicions
from ..text import tokenize
from .base import SavingEvaluator
from .truth import true_images

logger = logging.getLogger(__name__)


class DenseCaptionEvaluator(SavingEvaluator):
    """Dense-captioning mAP of "instances" that have `pred_boxes`, `scores` and `pred_captions`.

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
    ) -> None:
        """
        Args:
            output_dir: where `predictions.json` is written before scoring starts.
            protocol: "standard", or "lua" for the original evaluator's indexing slip.
        """
        super().__init__(dataset_name, output_dir)
        self._protocol = protocol
        self._model_vocabulary: Collection[str] | None = None

    def process(
        self, inputs: Sequence[Mapping[str, Any]], outputs: Sequence[Mapping[str, Any]]
    ) -> None:
        super().process(inputs, outputs)
        for output in outputs:
            self._model_vocabulary = getattr(output["instances"].pred_captions, "vocabulary", None)

    def _score(self, records: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, float]]:
        truth = true_images(load_dataset(self._dataset_name, boxes=True))
        predictions = [parse_prediction(record) for record in records]
        for warning in suspicions(truth, predictions):
            logger.warning(warning)
        with Meteor() as meteor:
            matches = match_predictions(truth, predictions, meteor.sentence_scores, self._protocol)
        scores = matches.scores()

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

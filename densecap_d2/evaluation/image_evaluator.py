from collections.abc import Mapping, Sequence
from typing import Any

from ..data import load_dataset
from ..data.fields import image_id
from ..metrics import Meteor, score_image_captions
from .base import SavingEvaluator
from .truth import true_captions


class ImageCaptionEvaluator(SavingEvaluator):
    """COCO's scores of outputs that have a "caption".

    `evaluate` returns {"image_captions": {"BLEU1" to "BLEU4", "METEOR", "ROUGE_L", "CIDErD"}} in
    percent, and "SPICE" too where DENSECAP_CORENLP is set.
    """

    def _score(self, records: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, float]]:
        truth = true_captions(load_dataset(self._dataset_name, boxes=False))
        captions = {image_id(record["image_id"]): record["caption"] for record in records}
        with Meteor() as meteor:
            return {"image_captions": score_image_captions(truth, captions, meteor)}

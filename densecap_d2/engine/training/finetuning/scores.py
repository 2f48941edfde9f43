"""Scores a model on labelled images, by its own regions and by its captions of the true boxes."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any, NamedTuple

import torch
from detectron2.evaluation import inference_context
from detectron2.structures import Boxes, BoxMode, Instances

from ....data import CaptionMapper, Records
from ....data.formats.predictions import parse_prediction, prediction_records
from ....evaluation import true_images
from ....metrics import Meteor, Prediction, match_predictions
from ....modeling import DenseCaptioner
from ....structures.boxes import annotation_boxes
from ....text import tokenize

_ARTICLES = {"a", "an", "the"}


class Scores(NamedTuple):
    """Holds a model's scores on labelled images, in percent.

    Attributes:
        mAP: of the regions that the model finds itself.
        words: of a label's words, articles aside, the share in the model's caption of its box.
    """

    mAP: float
    words: float


@torch.no_grad()
def score_model(
    model: DenseCaptioner, mapper: CaptionMapper, records: Records, meteor: Meteor
) -> Scores:
    """Return the scores of the model's own regions, and of its captions of the true boxes."""
    predictions: list[Prediction] = []
    shares = []
    with inference_context(model):
        for record in records:
            mapped = mapper(record)
            predictions += map(parse_prediction, prediction_records(record, model([mapped])[0]))
            captions = caption_true_boxes(model, mapped, record)
            for region, caption in zip(record["annotations"], captions, strict=True):
                if wanted := set(tokenize(region["caption"])) - _ARTICLES:
                    shares.append(len(wanted.intersection(tokenize(caption))) / len(wanted))
    matches = match_predictions(true_images(records), predictions, meteor.sentence_scores)
    return Scores(matches.scores().mAP, 100 * fmean(shares or [0]))


def caption_true_boxes(
    model: DenseCaptioner, mapped: Mapping[str, Any], record: Mapping[str, Any]
) -> list[str]:
    """Return the model's caption for each of a record's boxes, given the record as `mapped`."""
    sides = [mapped["width"], mapped["height"]]
    corners = annotation_boxes(record["annotations"], BoxMode.XYXY_ABS).clip(0, sides * 2)
    boxes = Instances(sides[::-1], pred_boxes=Boxes(torch.from_numpy(corners)))
    return list(model.inference([mapped], [boxes])[0]["instances"].pred_captions)

"""Divides a user's labels for fine-tuning, and scores a model on the part that is held out."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.evaluation import inference_context
from detectron2.structures import Boxes, BoxMode, Instances

from ...data import CaptionMapper, Records, read_image
from ...data.datasets.box_fit import find_misfit
from ...data.datasets.image_files import measured_sizes
from ...data.datasets.usable import require_stated_size, usable_phrases
from ...data.formats.predictions import parse_prediction, prediction_records
from ...data.formats.table import AnnotationTable
from ...data.media.images import ImageError
from ...errors import InputError
from ...evaluation import true_images
from ...metrics import Meteor, Prediction, match_predictions
from ...modeling import DenseCaptioner
from ...progress import progress
from ...structures.boxes import annotation_boxes
from ...text import tokenize

logger = logging.getLogger(__name__)

MAX_WORDS = 30

_MIN_IMAGES = 3
_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT = 100
_ARTICLES = {"a", "an", "the"}

Record = dict[str, Any]


class Scores(NamedTuple):
    """Holds a model's scores on labelled images, in percent.

    Attributes:
        mAP: of the regions that the model finds itself.
        words: of a label's words, articles aside, the share in the model's caption of its box.
    """

    mAP: float
    words: float


def readable_images(records: Records) -> list[Record]:
    """Return the images that open and have the stated size, and warn of each of the others."""
    if isinstance(records, AnnotationTable):
        misfit = find_misfit(records, measured_sizes(records, range(len(records))))
        if misfit and misfit.is_corners:
            raise InputError(f"The labels are not trained on: {misfit.message}")
    readable = []
    for record in progress(records, unit="image", description="Checking"):
        try:
            height, width, _ = read_image(path := os.path.abspath(record["file_name"])).shape
            require_stated_size(record, height, width)
        except ImageError as error:
            logger.warning("Skipped %s", error)
        else:
            readable.append(record | {"file_name": path, "height": height, "width": width})
    labelled = sum(bool(usable_phrases(record, MAX_WORDS).phrases) for record in readable)
    if labelled < _MIN_IMAGES or len(readable) < len(records) / 2:
        raise InputError(
            f"Of {len(records)} images, {len(readable)} can be read, and {labelled} of those have "
            f"a usable region. Fine-tuning needs most to be read, and {_MIN_IMAGES} with regions. "
            "`densecap check` with --images gives the reasons."
        )
    return readable


def hold_out(records: Sequence[Record]) -> tuple[list[Record], list[Record]]:
    """Return the images to train on, and a fifth of the labelled ones to score on.

    The draw is seeded. It prefers images whose words keep most of their examples for training.
    """
    words = [
        {word for tokens in usable_phrases(record, MAX_WORDS).words for word in tokens}
        for record in records
    ]
    totals, taken = Counter(word for of_image in words for word in of_image), Counter[str]()
    rows = [row for row in np.random.RandomState(0).permutation(len(records)) if words[row]]
    chosen = set()
    for _ in range(min(max(round(_HELD_OUT_SHARE * len(rows)), 1), _MOST_HELD_OUT)):
        spare = (row for row in rows if all(taken[w] + 1 <= totals[w] / 3 for w in words[row]))
        rows.remove(row := next(spare, rows[0]))
        chosen.add(row)
        taken.update(words[row])
    training = [record for row, record in enumerate(records) if row not in chosen]
    return training, [records[row] for row in sorted(chosen)]


@torch.no_grad()
def score_model(
    model: DenseCaptioner, mapper: CaptionMapper, records: Records, meteor: Meteor
) -> Scores:
    """Return the scores of the model's own regions, and of its captions of the true boxes."""
    predictions: list[Prediction] = []
    shares = []
    with inference_context(model):
        for record in records:
            inputs, regions = [mapper(record)], record["annotations"]
            predictions += map(parse_prediction, prediction_records(record, model(inputs)[0]))
            sides = [inputs[0]["width"], inputs[0]["height"]]
            corners = annotation_boxes(regions, BoxMode.XYXY_ABS).clip(0, sides * 2)
            boxes = Instances(sides[::-1], pred_boxes=Boxes(torch.from_numpy(corners)))
            captions = model.inference(inputs, [boxes])[0]["instances"].pred_captions
            for region, caption in zip(regions, captions, strict=True):
                if wanted := set(tokenize(region["caption"])) - _ARTICLES:
                    shares.append(len(wanted.intersection(tokenize(caption))) / len(wanted))
    matches = match_predictions(true_images(records), predictions, meteor.sentence_scores)
    return Scores(matches.scores().mAP, 100 * fmean(shares or [0]))

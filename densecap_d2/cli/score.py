"""Score a file of predictions. No model is needed."""

import argparse
import json
import logging
from pathlib import Path

from detectron2.data import DatasetCatalog

from ..data import load_dataset, read_regions
from ..data.predictions import read_predictions
from ..evaluation import true_images
from ..metrics import PROTOCOLS, DenseScores, Meteor, match_predictions, suspicions
from ..metrics.dense import IOU_THRESHOLDS, METEOR_THRESHOLDS
from .common import start_logging

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--truth", required=True, metavar="FILE", help="annotations, or a data set's name")
    add("--predictions", required=True, metavar="FILE", type=Path, help="COCO results with captions")
    add("--protocol", choices=PROTOCOLS, default="standard", help="lua: as the original evaluator")
    add("--json", action="store_true", help="print the scores as JSON")


def run(args: argparse.Namespace) -> int:
    start_logging()
    named = args.truth in DatasetCatalog and not Path(args.truth).is_file()
    truth = true_images(load_dataset(args.truth) if named else read_regions(Path(args.truth)))
    predictions = read_predictions(args.predictions)
    for warning in suspicions(truth, predictions):
        logger.warning(warning)
    with Meteor() as meteor:
        scores = match_predictions(truth, predictions, meteor.sentence_scores, args.protocol).scores()
    print(json.dumps(scores._asdict()) if args.json else _as_text(scores))
    return 0


def _as_text(scores: DenseScores) -> str:
    lines = [
        f"mAP: {scores.mAP:.2f}",
        f"detection_mAP: {scores.detection_mAP:.2f}",
        f"merged_regions: {scores.merged_regions}",
        "",
        "AP at METEOR >" + "".join(f"{threshold:7.2f}" for threshold in METEOR_THRESHOLDS),
    ]
    for threshold, row in zip(IOU_THRESHOLDS, scores.AP, strict=True):
        lines.append(f"    IoU >= {threshold}" + "".join(f"{value:7.2f}" for value in row))
    return "\n".join(lines)

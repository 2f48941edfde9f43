"""Score a file of predictions. No model is needed."""

import argparse
import json
import logging
from pathlib import Path

from matplotlib.backend_bases import FigureCanvasBase

from ..data import Records, has_boxes, load_dataset
from ..data.datasets.matching import predictions_for
from ..data.formats.fields import ImageId
from ..data.formats.predictions import read_image_captions
from ..errors import InputError
from ..evaluation import scoring_vocabulary, true_captions, true_images
from ..metrics import (
    DenseScores,
    Meteor,
    match_predictions,
    mismatch_warnings,
    paired_bootstrap,
    score_image_captions,
)
from ..metrics.dense import IOU_THRESHOLDS, METEOR_THRESHOLDS
from ..storage.outputs import require_replaceable, write_output
from ..visualization import plot_average_precision
from .common import start_logging

logger = logging.getLogger(__name__)

_COMPARED = ("predictions", "against", "difference")


def run(args: argparse.Namespace) -> int:
    """Print the scores, and return the exit status."""
    start_logging()
    if args.vocabulary_from and args.protocol != "published":
        raise InputError("--vocabulary-from needs --protocol published.")
    if args.plot:
        require_replaceable([args.plot], "score")
        if _plot_format(args.plot) not in FigureCanvasBase.get_supported_filetypes():
            raise InputError(f"{args.plot} cannot be written: use .png, .svg or .pdf.")
    with Meteor() as meteor:
        records = load_dataset(args.truth, args.images or "")
        if has_boxes(records):
            _score_regions(records, meteor, args)
        else:
            _score_whole_images(true_captions(records), meteor, args)
    return 0


def _score_whole_images(
    truth: dict[ImageId, list[str]], meteor: Meteor, args: argparse.Namespace
) -> None:
    if args.against or args.plot or args.protocol != "standard":
        raise InputError(f"{args.truth} has no boxes, which --against, --plot and --protocol need.")
    scores = score_image_captions(truth, read_image_captions(args.predictions), meteor)
    lines = [f"{name}: {score:.2f}" for name, score in scores.items()]
    print(json.dumps(scores) if args.json else "\n".join(lines))


def _score_regions(records: Records, meteor: Meteor, args: argparse.Namespace) -> None:
    paths = [path for path in (args.predictions, args.against) if path]
    truth, matches = true_images(records), []
    vocabulary = scoring_vocabulary(args.protocol, args.truth, args.vocabulary_from)
    for path, predictions in [(path, predictions_for(records, path)) for path in paths]:
        for warning in mismatch_warnings(truth, predictions):
            logger.warning("%s: %s", path, warning)
        matches.append(
            match_predictions(truth, predictions, meteor.sentence_scores, args.protocol, vocabulary)
        )
    scores = matches[0].scores()
    figures, text = scores._asdict(), _as_text(scores)
    if args.against:
        estimates = dict(zip(_COMPARED, paired_bootstrap(*matches), strict=True))
        figures["comparison"] = {name: each._asdict() for name, each in estimates.items()}
        text += "\n\nmAP, with its 95% interval by a paired bootstrap over images"
        for name, (value, low, high) in estimates.items():
            text += f"\n{name:>14}{value:7.2f}  ({low:.2f} to {high:.2f})"
    print(json.dumps(figures) if args.json else text)
    if args.plot:
        tables = {str(path): each.scores().AP for path, each in zip(paths, matches, strict=True)}
        with write_output(args.plot, "score") as stream:
            plot_average_precision(tables).savefig(stream, format=_plot_format(args.plot))


def _plot_format(path: Path) -> str:
    return path.suffix[1:].lower()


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

"""Caption images, folders and videos."""

import argparse
import logging
import math
import signal
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from detectron2.utils import comm

from ..data import Records, has_boxes, load_dataset
from ..data.datasets.matching import given_boxes, rows_of_files
from ..data.media.sources import find_sources
from ..engine.devices import PRECISIONS
from ..engine.distributed import joined_if_launched
from ..engine.inference.batch_prediction import BatchPrediction
from ..engine.inference.journal import Entry
from ..engine.inference.predictor import CaptionPredictor
from ..evaluation import true_images
from ..evaluation.marking import mark_regions
from ..metrics import Meteor
from ..modeling import captions_whole_images
from ..visualization.report import write_report
from .common import add_model_arguments, model_from, positive, start_logging

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="images, videos, or folders of them")
    add("--output", required=True, type=Path, metavar="DIR", help="the folder for the results")
    add_model_arguments(parser)
    add("--boxes", type=Path, metavar="FILE", help="caption these boxes, in their order")
    add("--truth", metavar="FILE", help="show hits and misses in the report")
    add("--threshold", type=_number, default=0.0, metavar="SCORE", help="the lowest score to keep")
    add("--top-k", type=positive, metavar="N", help="the most regions to keep of an image")
    add("--pictures", action="store_true", help="also draw each image with its ten best captions")
    add("--every", type=_number, default=1.0, metavar="SECONDS", help="of video; 0: every frame")
    add("--precision", choices=PRECISIONS, default="float32", help="int8 is for a CPU")
    add("--batch-size", type=positive, default=4, metavar="N")


def run(args: argparse.Namespace) -> int:
    start_logging(quiet=True)
    cfg, sources = model_from(args), find_sources(args.inputs, videos=True)
    truth = load_dataset(args.truth, boxes=not captions_whole_images(cfg)) if args.truth else None
    rows = rows_of_files(truth, [source.path for source in sources]) if truth else {}
    boxes = given_boxes(sources, args.boxes) if args.boxes else None
    with joined_if_launched(cfg.MODEL.DEVICE), ExitStack() as stack:
        options = {"threshold": args.threshold, "top_k": args.top_k, "precision": args.precision}
        predictor = CaptionPredictor(cfg, batch_size=args.batch_size, **options)
        job = BatchPrediction(
            predictor,
            list(boxes or sources),
            args.output,
            settings=options,
            every=args.every,
            boxes=boxes,
        )
        stack.callback(
            signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler)
        )
        try:
            job.caption()
            failures = sum(comm.all_gather(job.failures))
        except KeyboardInterrupt:
            logger.warning("Interrupted. The same command goes on from here.")
            raise
        finally:
            if comm.is_main_process():
                job.write_predictions()
        if comm.is_main_process():
            entries = (entry for _, entry in job.entries())
            write_report(
                args.output / "report.html", _marked(job, truth, rows) if truth else entries
            )
            if args.pictures:
                job.draw_pictures()
            print(args.output / "predictions.json", args.output / "report.html", sep="\n")
    return 1 if failures else 0


def _number(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a number from 0 up")
    return float(text)


def _marked(job: BatchPrediction, truth: Records, rows: dict[str, int]) -> Iterator[Entry]:
    unknown = 0
    with Meteor() as meteor:
        for source, entry in job.entries():
            if (row := rows.get(source.path)) is None:
                unknown += 1
            elif has_boxes(truth):
                (image,) = true_images([truth[row]])
                entry["results"], entry["missed"] = mark_regions(entry["results"], image, meteor)
            else:
                entry["results"][0]["truth"] = " / ".join(truth[row]["captions"])
            yield entry
    if unknown:
        logger.warning("%d images are not in the truth, and show no hits or misses.", unknown)

"""Caption images, folders and videos."""

import argparse
import logging
import math
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from detectron2.utils import comm

from ..data.datasets.matching import given_boxes, truth_for
from ..data.media.sources import find_sources
from ..engine.devices import PRECISIONS
from ..engine.distributed import joined_if_launched
from ..engine.inference.batch_prediction import caption_files
from ..modeling import captions_whole_images
from .common import add_model_arguments, model_from, positive, start_logging

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags of `densecap predict`."""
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
    """Caption the inputs into the folder, and return 1 if any could not be read, or else 0."""
    start_logging(quiet=True)
    cfg, sources = model_from(args), find_sources(args.inputs, videos=True)
    truth = (
        truth_for(sources, args.truth, boxes=not captions_whole_images(cfg)) if args.truth else None
    )
    boxes = given_boxes(sources, args.boxes) if args.boxes else None
    with joined_if_launched(cfg.MODEL.DEVICE), _interruptible():
        failures = caption_files(
            cfg,
            sources,
            args.output,
            boxes=boxes,
            truth=truth,
            pictures=args.pictures,
            every=args.every,
            threshold=args.threshold,
            top_k=args.top_k,
            precision=args.precision,
            batch_size=args.batch_size,
        )
        if comm.is_main_process():
            print(args.output / "predictions.json", args.output / "report.html", sep="\n")
    return 1 if failures else 0


@contextmanager
def _interruptible() -> Iterator[None]:
    """Take SIGTERM as Ctrl-C, and say after either how to go on."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        logger.warning("Interrupted. The same command goes on from here.")
        raise
    finally:
        signal.signal(signal.SIGTERM, before)


def _number(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a number from 0 up")
    return float(text)

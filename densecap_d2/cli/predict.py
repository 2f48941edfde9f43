"""Caption images, folders and videos."""

import argparse
import logging
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from detectron2.utils import comm

from ..data.datasets.matching import given_boxes, truth_for
from ..data.media.sources import find_sources
from ..engine.devices import device_for
from ..engine.distributed import joined_if_launched
from ..engine.inference.batch_prediction import caption_files
from ..modeling import captions_whole_images
from .common import model_from, start_logging

logger = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> int:
    """Caption the inputs into the folder, and return 1 if any could not be read, or else 0."""
    start_logging(quiet=True)
    args.device = device_for(args.runtime, args.device)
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
            inputs=[args.boxes, args.truth],
            pictures=args.pictures,
            every=args.every,
            threshold=args.threshold,
            top_k=args.top_k,
            runtime=args.runtime,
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

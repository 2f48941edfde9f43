"""Caption images, folders and videos."""

import argparse

from detectron2.utils import comm

from ..data.datasets.matching import given_boxes, truth_for
from ..data.media.sources import find_sources
from ..engine.devices import device_for, runtime_for
from ..engine.distributed import joined_if_launched
from ..engine.inference.batch_prediction import caption_files
from ..errors import InputError
from ..modeling import captions_whole_images
from .common import interruptible, model_from, predictor_options, start_logging


def run(args: argparse.Namespace) -> int:
    """Caption the inputs into the folder, and return 1 if any could not be read, or else 0."""
    start_logging(quiet=True)
    args.runtime = runtime_for(args.runtime, args.precision)
    args.device = device_for(args.runtime, args.device)
    cfg, sources = model_from(args), find_sources(args.inputs, videos=True)
    truth = (
        truth_for(sources, args.truth, boxes=not captions_whole_images(cfg)) if args.truth else None
    )
    if args.names not in ("", "none") and not (args.boxes and cfg.MODEL.NAMES):
        raise InputError("--names needs --boxes, and a model with names, such as general.")
    boxes = given_boxes(sources, args.boxes, args.names) if args.boxes else None
    with joined_if_launched(cfg.MODEL.DEVICE), interruptible():
        failures = caption_files(
            cfg,
            sources,
            args.output,
            boxes=boxes,
            truth=truth,
            inputs=[args.boxes, args.names, args.truth],
            pictures=args.pictures,
            every=args.every,
            **predictor_options(args),
        )
        if comm.is_main_process():
            print(args.output / "predictions.json", args.output / "report.html", sep="\n")
    return 1 if failures else 0

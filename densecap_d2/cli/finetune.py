"""Teach a model your own regions, and export it with a report of its hits and misses."""

import argparse
import logging
from pathlib import Path

from ..data import load_dataset
from ..engine.training.finetuning import finetune
from .common import add_model_arguments, model_from, positive, start_logging

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags."""
    add = parser.add_argument
    add("labels", metavar="LABELS", help="a file or folder of regions, in any format")
    add("--images", default="", metavar="DIR", help="the images' folder")
    add("--output", required=True, type=Path, metavar="DIR", help="a new folder for the model")
    add_model_arguments(parser)
    add("--forget", action="store_true", help="learn the labels alone, and lose what was known")
    add("--steps", type=positive, metavar="N", help="the most to take; default: by the data")
    add("--resume", action="store_true", help="go on after an interruption")


def run(args: argparse.Namespace) -> int:
    """Fine-tune, print the scores before and after, and return the exit status."""
    start_logging()
    records = load_dataset(args.labels, args.images, boxes=True)
    options = {"forget": args.forget, "steps": args.steps, "resume": args.resume}
    outcome = finetune(model_from(args), records, args.output, **options)
    print(
        f"Trained on {outcome.trained_on} images for {outcome.steps} steps, "
        f"and scored on {outcome.held_out} others."
    )
    for name, scores in (("before", outcome.before), ("after", outcome.after)):
        print(f"{name + ':':<7} mAP {scores.mAP:.1f}, words of the true boxes {scores.words:.1f}%")
    print(f"model: {args.output}\nreport: {args.output / 'report.html'}")
    if sum(outcome.after) < sum(outcome.before) + 2:
        logger.warning(
            "The model has gained little or nothing on the held-out images. Label more images, "
            "several for each word; for images unlike any that it knows, try --forget."
        )
    return 0

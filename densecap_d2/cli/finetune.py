"""Teach a model your own regions, and export it with a report of its hits and misses."""

import argparse
import logging
import os
from pathlib import Path

from ..data import load_dataset
from ..engine.training.finetuning import finetune
from .common import model_from, start_logging

logger = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> int:
    """Fine-tune, print the scores before and after, and return the exit status."""
    start_logging()
    records = load_dataset(args.labels, args.images, boxes=True)
    options = {"forget": args.forget, "steps": args.steps, "resume": args.resume}
    report = args.report or Path(f"{os.path.abspath(args.output)}-report")
    outcome = finetune(model_from(args), records, args.output, report, **options)
    print(
        f"Trained on {outcome.trained_on} images for {outcome.steps} steps, "
        f"and scored on {outcome.held_out} others."
    )
    for name, scores in (("before", outcome.before), ("after", outcome.after)):
        print(f"{name + ':':<7} mAP {scores.mAP:.1f}, words of the true boxes {scores.words:.1f}%")
    print(f"model: {args.output}\nreport: {report / 'report.html'}")
    if sum(outcome.after) < sum(outcome.before) + 2:
        logger.warning(
            "The model has gained little or nothing on the held-out images. Label more images, "
            "several for each word; for images unlike any that it knows, try --forget."
        )
    return 0

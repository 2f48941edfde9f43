"""A trained model on real photographs, as its users meet it."""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
from contextlib import suppress

import numpy as np
import torch
from numpy.typing import ArrayLike

from densecap_d2 import CaptionPredictor, RegionIndex
from densecap_d2.data import load_dataset
from densecap_d2.errors import InputError
from densecap_d2.evaluation import true_images
from densecap_d2.metrics.boxes import iou
from densecap_d2.structures.boxes import to_xywh

from .measure import Figures, median_seconds, peak_mib

_PHOTOGRAPHS = 20
_QUERY = "a red helmet"
_FOUND_IOU = 0.5


def predict(args: argparse.Namespace) -> Figures:
    """The command on one photograph from start to end, and then each further photograph."""
    paths = [record["file_name"] for record in load_dataset(args.dataset)]
    command = [sys.executable, "-m", "densecap_d2", "predict", paths[0]]
    command += ["--model", args.model, "--device", args.device, "--output"]
    environment = os.environ | {"OMP_NUM_THREADS": str(args.threads)}

    def run_command() -> None:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([*command, folder], env=environment, capture_output=True, check=True)

    predictor, photographs = (
        CaptionPredictor(args.model, device=args.device),
        itertools.cycle(paths),
    )
    return {
        "seconds_to_first_result": median_seconds(run_command, args.repeats),
        "seconds_per_photograph": median_seconds(
            lambda: predictor(next(photographs)), _PHOTOGRAPHS
        ),
        "peak_mib": peak_mib(),
    }


def search(args: argparse.Namespace) -> Figures:
    """A second query over all images, and how often a true phrase finds its box in its own image.

    A phrase that the model cannot search for counts as a miss.
    """
    records = load_dataset(args.dataset, boxes=True)
    paths = [record["file_name"] for record in records]
    index = RegionIndex(paths, args.model, device=args.device)
    seconds = median_seconds(lambda: index.search(_QUERY), args.repeats)
    store, phrases, by_phrase, by_score = index._store, 0, 0, 0
    for path, image in zip(paths, true_images(records), strict=True):
        phrases += len(image.phrases)
        regions = store.read(path)
        for phrase, box in zip(image.phrases, image.boxes, strict=True) if regions.captions else ():
            by_score += _finds(to_xywh(regions.boxes[regions.scores.argmax()].tolist())[0], box)
            with suppress(InputError), torch.inference_mode():
                by_phrase += _finds(store.best(phrase, [path], 1)[0].bbox, box)
    return {
        "seconds_per_query": seconds,
        "images": len(paths),
        "phrases": phrases,
        "percent_found_by_phrase": 100 * by_phrase / phrases,
        "percent_found_by_highest_score": 100 * by_score / phrases,
    }


def _finds(box: ArrayLike, true: np.ndarray) -> bool:
    return bool(iou(np.array([box]), true[None])[0, 0] >= _FOUND_IOU)

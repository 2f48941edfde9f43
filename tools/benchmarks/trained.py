"""Measures a trained model on real photographs, as its users meet it."""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from numpy.typing import ArrayLike

from densecap_d2 import CaptionPredictor, RegionIndex
from densecap_d2.data import load_dataset
from densecap_d2.data.formats.predictions import parse_prediction
from densecap_d2.engine.checkpoints import model_config
from densecap_d2.engine.inference.predictor import Results
from densecap_d2.engine.retrieval.phrase_search import PhraseSearch
from densecap_d2.engine.retrieval.records import Entry, ImageKey
from densecap_d2.engine.retrieval.region_encoder import RegionEncoder
from densecap_d2.engine.retrieval.vector_search import VectorSearch
from densecap_d2.errors import InputError
from densecap_d2.evaluation import true_images
from densecap_d2.metrics import Meteor, Prediction, TrueImage, match_predictions, paired_bootstrap
from densecap_d2.metrics.boxes import iou
from densecap_d2.structures.boxes import to_xywh

from .measure import Figures, in_new_process, median_seconds, now, peak_mib

_PHOTOGRAPHS = 20
_QUERY = "a red helmet"
_FOUND_IOU = 0.5
_BEST = 10


def predict(args: argparse.Namespace) -> Figures:
    """Time the command on one photograph from start to end, and then each further photograph."""
    paths = [record["file_name"] for record in load_dataset(args.dataset)]
    command = [sys.executable, "-m", "densecap_command", "predict", paths[0]]
    command += ["--model", args.model, "--device", args.device]
    command += ["--runtime", args.runtime, "--precision", args.precision, "--output"]
    environment = os.environ | {"OMP_NUM_THREADS": str(args.threads)}

    def run_command() -> None:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([*command, folder], env=environment, capture_output=True, check=True)

    predictor, photographs = _predictor(args), itertools.cycle(paths)
    return {
        "seconds_to_first_result": median_seconds(run_command, args.repeats),
        "seconds_per_photograph": median_seconds(
            lambda: predictor(next(photographs)), _PHOTOGRAPHS
        ),
        "peak_mib": peak_mib(),
    }


def agreement(args: argparse.Namespace) -> Figures:
    """Compare a runtime and a precision with PyTorch in float32, on the same photographs.

    A region of PyTorch's ten best agrees if one of the other's ten best has its caption, and a box
    within a pixel of its own.
    """
    records = load_dataset(args.dataset, boxes=True)
    paths = [record["file_name"] for record in itertools.islice(records, args.images)]
    truth = true_images(records)[: args.images]
    predictors = CaptionPredictor(args.model, device=args.device), _predictor(args)
    results: tuple[list[Results], list[Results]] = [], []
    seconds: tuple[list[float], list[float]] = [], []
    for path in paths:
        for predictor, its_results, times in zip(predictors, results, seconds, strict=True):
            start = now()
            its_results.append(predictor(path))
            times.append(now() - start)
    agreeing = [
        any(_is_same_region(region, other) for other in others[:_BEST])
        for regions, others in zip(*results, strict=True)
        for region in regions[:_BEST]
    ]
    with Meteor() as meteor:
        matches = [
            match_predictions(truth, _predictions(truth, x), meteor.sentence_scores)
            for x in results
        ]
    ours, reference, change = paired_bootstrap(*reversed(matches))
    return {
        "images": len(paths),
        "percent_of_ten_best_that_agree": 100 * float(np.mean(agreeing)),
        "mAP": ours[0],
        "mAP_in_pytorch": reference[0],
        "change_in_mAP_with_interval": [round(value, 3) for value in change],
        "seconds_per_photograph": float(np.median(seconds[1])),
        "seconds_per_photograph_in_pytorch": float(np.median(seconds[0])),
    }


def search(args: argparse.Namespace) -> Figures:
    """Time a second query over all images, and count the true phrases that find their own box.

    A phrase that the model cannot search for counts as a miss.
    """
    records = load_dataset(args.dataset, boxes=True)
    paths = [record["file_name"] for record in records]
    index = RegionIndex(paths, args.model, device=args.device)
    seconds = median_seconds(lambda: index.search(_QUERY), args.repeats)
    store, phrases, by_phrase, by_score = index._store, 0, 0, 0
    if not isinstance(store, PhraseSearch):
        raise InputError("This job is for a model without a phrase memory. See the job `index`.")
    for path, image in zip(paths, true_images(records), strict=True):
        phrases += len(image.phrases)
        key = ImageKey.of(path)
        regions = store.read(key)
        for phrase, box in zip(image.phrases, image.boxes, strict=True) if regions.captions else ():
            by_score += _finds(to_xywh(regions.boxes[regions.scores.argmax()].tolist())[0], box)
            with suppress(InputError), torch.inference_mode():
                by_phrase += _finds(store.best(phrase, {key: path}, 1)[0].bbox, box)
    return {
        "seconds_per_query": seconds,
        "images": len(paths),
        "phrases": phrases,
        "percent_found_by_phrase": 100 * by_phrase / phrases,
        "percent_found_by_highest_score": 100 * by_score / phrases,
    }


def index(args: argparse.Namespace) -> Figures:
    """Time a query over an index of generated regions, in a process that only searches."""
    with tempfile.TemporaryDirectory() as folder:
        in_new_process(_fill_index, args, folder)
        return in_new_process(_query_index, args, folder)


def _fill_index(args: argparse.Namespace, folder: str) -> Figures:
    """Index empty files, and give each as many random regions as the model finds at most."""
    if not (summary := RegionEncoder(args.model, args.device, None).summary()):
        raise InputError("This job needs a model with a phrase memory, such as general.")
    count, random = model_config(args.model).TEST.DETECTIONS_PER_IMAGE, np.random.default_rng(0)
    space = summary.space
    store = VectorSearch(space, mock.Mock(), Path(folder, "index", summary.digest))
    vectors = space.centre + 0.03 * random.standard_normal((50_000, len(space.centre)), np.float32)
    for number in range(args.images):
        path = Path(folder, "photos", str(number // 1000), f"{number}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        boxes = (100 * random.random((count, 2, 2), np.float32)).cumsum(1).reshape(-1, 4)
        scores, baselines = 1 - random.random((2, count), np.float32)
        drawn = vectors[random.integers(len(vectors), size=count)]
        store.add(ImageKey.of(path), Entry(boxes, scores, drawn, [_QUERY] * count, baselines / 100))
    store.flush()
    return {}


def _query_index(args: argparse.Namespace, folder: str) -> Figures:
    torch.set_num_threads(args.threads)
    start = now()
    regions = RegionIndex(Path(folder, "photos"), args.model, folder=Path(folder, "index"))
    regions.warm_up()
    return {
        "seconds_to_start": now() - start,
        "seconds_per_query": median_seconds(lambda: regions.search(_QUERY), args.repeats),
        "hits": len(regions.search(_QUERY)),
        "unreadable_images": len(regions.failures),
        "peak_mib": peak_mib(),
    }


def _predictor(args: argparse.Namespace) -> CaptionPredictor:
    options = {"device": args.device, "runtime": args.runtime, "precision": args.precision}
    return CaptionPredictor(args.model, **options)


def _is_same_region(first: dict[str, Any], second: dict[str, Any]) -> bool:
    close = np.allclose(first["bbox"], second["bbox"], rtol=0, atol=1)
    return close and first["caption"] == second["caption"]


def _predictions(truth: Sequence[TrueImage], results: Sequence[Results]) -> list[Prediction]:
    return [
        parse_prediction(region | {"image_id": image.image_id})
        for image, regions in zip(truth, results, strict=True)
        for region in regions
    ]


def _finds(box: ArrayLike, true: np.ndarray) -> bool:
    return bool(iou(np.array([box]), true[None])[0, 0] >= _FOUND_IOU)

"""Scoring and loading, on generated files of Visual Genome's size."""

import argparse
import contextlib
import io
import json
import multiprocessing
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from densecap_d2.cli import main
from densecap_d2.data import TrainLoader, load_dataset, survey
from densecap_d2.data.formats.predictions import write_predictions
from densecap_d2.data.formats.text_file import read_text
from densecap_d2.storage.files import datasets_root, require
from densecap_d2.text import Vocabulary

from .measure import Figures, in_new_process, now, peak_mib

REGIONS, PREDICTIONS, WORKERS = 50, 100, 4


def scoring(args: argparse.Namespace) -> Figures:
    """`densecap score` on 50 regions and 100 predictions an image."""
    with tempfile.TemporaryDirectory() as folder:
        write_scoring_files(Path(folder), args.images, _phrases(args))
        return in_new_process(_score, Path(folder))


def loading(args: argparse.Namespace) -> Figures:
    """A first start, a second, and one after the file has changed; each with its vocabulary."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "region_descriptions.json")
        write_predictions(path, _true_images(args.images, _phrases(args)))
        figures = {"file_mib": path.stat().st_size / 2**20}
        for start in ("first", "second", "changed"):
            if start == "changed":
                with path.open("r+b") as stream:
                    stream.seek(stream.read(1000).index(b'"phrase": "') + 11)
                    stream.write(b"#")
            found = in_new_process(_load, path, start == "second")
            figures |= {f"{start}_{name}": value for name, value in found.items()}
    return figures


def write_scoring_files(folder: Path, images: int, phrases: list[str]) -> None:
    """Each prediction is near a true region. One in five repeats that region's phrase."""
    random = np.random.RandomState(1)

    def predictions() -> Iterator[dict[str, Any]]:
        for image in _true_images(images, phrases):
            for index in random.randint(REGIONS, size=PREDICTIONS):
                true = image["regions"][index]
                box = np.array([true[name] for name in ("x", "y", "width", "height")])
                box = box + 0.12 * random.randn(4) * np.tile(box[2:], 2)
                text = (
                    true["phrase"] if random.rand() < 0.2 else phrases[random.randint(len(phrases))]
                )
                yield {
                    "image_id": image["id"],
                    "bbox": box.round(1).tolist(),
                    "score": random.rand(),
                    "caption": text,
                }

    write_predictions(folder / "truth.json", _true_images(images, phrases))
    write_predictions(folder / "predictions.json", predictions())


def _phrases(args: argparse.Namespace) -> list[str]:
    path = args.phrases or datasets_root() / "visual_genome_sample" / "phrases.txt"
    return read_text(require(path, "Give --phrases a file with one phrase a line.")).splitlines()


def _true_images(count: int, phrases: list[str]) -> Iterator[dict[str, Any]]:
    random = np.random.RandomState(0)
    for image in range(1, count + 1):
        rows = random.randint([0, 0, 30, 30, 0], [500, 350, 300, 250, len(phrases)], (REGIONS, 5))
        regions = [
            {"region_id": REGIONS * image + index, "image_id": image, "phrase": phrases[phrase]}
            | {"x": x, "y": y, "width": width, "height": height}
            for index, (x, y, width, height, phrase) in enumerate(rows.tolist())
        ]
        yield {"id": image, "regions": regions}


def _score(folder: Path) -> Figures:
    os.environ["DENSECAP_CACHE"] = str(folder)
    files = [
        "--truth",
        str(folder / "truth.json"),
        "--predictions",
        str(folder / "predictions.json"),
    ]
    start = now()
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main(["score", *files, "--json"])
    return {
        "seconds": now() - start,
        "peak_mib": peak_mib(),
        "mAP": json.loads(printed.getvalue())["mAP"],
    }


def _load(path: Path, with_workers: bool) -> Figures:
    os.environ["DENSECAP_CACHE"] = str(path.parent)
    before, start = peak_mib(), now()
    records = load_dataset(str(path))
    found = survey(records, max_words=15)
    words = Vocabulary.from_counts(found.words).words
    figures = {
        "seconds": now() - start,
        "peak_mib": peak_mib(),
        "imports_mib": before,
        "regions": found.phrases + found.skipped.total(),
        "words": len(words),
        "phrase_1": records[0]["annotations"][0]["caption"],
    }
    if with_workers and Path("/proc/self/smaps_rollup").exists():
        multiprocessing.set_start_method("fork", force=True)
        batches = iter(
            TrainLoader([records], _keep_nothing, batch_size=64, seed=0, workers=WORKERS)
        )
        for _ in range(len(records) // 64 + 1):
            next(batches)
        processes = [os.getpid(), *(child.pid for child in multiprocessing.active_children())]
        # Pss divides each shared page among its sharers, so the sum is what they take together.
        reports = [Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in processes]
        total = sum(int(re.findall(r"Pss:\s*(\d+)", report)[0]) for report in reports)
        figures[f"mib_with_{len(processes) - 1}_workers_after_an_epoch"] = total / 2**10
    return figures


def _keep_nothing(record: Mapping[str, Any]) -> dict[str, Any]:
    return {}

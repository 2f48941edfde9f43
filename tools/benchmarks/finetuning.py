"""Measures what `densecap finetune` learns from 40 photographs, and what it forgets."""

import argparse
import os
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

from densecap_d2.data import CaptionMapper, Records, load_dataset
from densecap_d2.engine.checkpoints import model_config
from densecap_d2.engine.training.finetuning import finetune, load_dense_captioner
from densecap_d2.engine.training.finetuning_data import Record, score_model
from densecap_d2.metrics import Meteor
from densecap_d2.storage.files import datasets_root

from .measure import Figures, now

# The starter knows none of the words on the right.
_NEW_WORDS = {
    "cat": "moggy",
    "tv": "telly",
    "potted plant": "houseplant",
    "sofa": "settee",
    "airplane": "aeroplane",
    "bus": "omnibus",
    "train": "locomotive",
    "cow": "heifer",
    "sheep": "ewe",
    "bottle": "flagon",
}
# For each word: the photographs to label and to test on; then others, for choosing settings.
_PHOTOGRAPHS = (4, 8, 4, 6)


def finetuning(args: argparse.Namespace) -> Figures:
    """Fine-tune on ten renamed classes of Pascal VOC, then score those and Flickr8k's val."""
    parts, val = _draw_photographs(), load_dataset("flickr8k_regions_val")
    labelled, unseen, old = (*parts[2:], val[-80:]) if args.dev else (*parts[:2], val[:200])
    cfg = model_config(args.model, device=args.device)
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "model")
        start, cpu_start = now(), time.process_time()
        with mock.patch.dict(os.environ, DENSECAP_CACHE=folder):  # A user's images are not cached.
            outcome = finetune(cfg, labelled, output, forget=args.forget)
        figures = {"seconds": now() - start, "cpu_seconds": time.process_time() - cpu_start}
        tuned = load_dense_captioner(model_config(output, device=args.device), cached=True)
    mapper = CaptionMapper(cfg, is_train=False)
    with Meteor() as meteor:
        new = score_model(tuned, mapper, unseen, meteor)
        figures |= {
            "steps": outcome.steps,
            "unseen_boxes": sum(len(record["annotations"]) for record in unseen),
            "percent_with_new_word": new.words,
            "new_mAP": new.mAP,
            "old_mAP_after": score_model(tuned, mapper, old, meteor).mAP,
        }
        if args.baseline:
            figures["old_mAP_before"] = score_model(
                load_dense_captioner(cfg, cached=True), mapper, old, meteor
            ).mAP
    return figures


def _draw_photographs() -> list[Records]:
    """Return disjoint sets of photographs, in which only the ten classes are labelled."""
    records = load_dataset(str(datasets_root() / "everyday" / "objects_train.json"))
    voc = [_renamed(r) for r in records if Path(r["file_name"]).name.startswith("voc_")]
    free = [voc[index] for index in np.random.RandomState(0).permutation(len(voc))]
    parts: list[Records] = []
    for count in _PHOTOGRAPHS:
        part: list[Record] = []
        for word in _NEW_WORDS.values():
            fitting = [
                r for r in free if any(a["caption"] == f"a {word}" for a in r["annotations"])
            ]
            part += fitting[:count]
            free = [record for record in free if record not in fitting[:count]]
        parts.append(part)
    return parts


def _renamed(record: Record) -> Record:
    regions = [region for region in record["annotations"] if region["caption"] in _NEW_WORDS]
    return record | {
        "annotations": [r | {"caption": f"a {_NEW_WORDS[r['caption']]}"} for r in regions]
    }

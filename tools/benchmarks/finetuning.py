"""Measures how well `densecap finetune` teaches one new word, and what the model keeps."""

import argparse
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from detectron2.structures import Boxes, BoxMode, pairwise_iou

from densecap_d2.data import CaptionMapper, load_dataset
from densecap_d2.engine.checkpoints import model_config
from densecap_d2.engine.training.finetuning import finetune
from densecap_d2.engine.training.finetuning.new_names import name_of
from densecap_d2.engine.training.finetuning.pipeline import load_dense_captioner
from densecap_d2.engine.training.finetuning.scores import caption_true_boxes
from densecap_d2.engine.training.finetuning.split import Record
from densecap_d2.errors import InputError
from densecap_d2.modeling import DenseCaptioner
from densecap_d2.storage.files import datasets_root
from densecap_d2.structures.boxes import annotation_boxes
from densecap_d2.text import tokenize

from .measure import Figures

_LABELLED = 16
_MIN_SHARE_OF_IMAGE = 0.03
_MIN_IOU = 0.5


def finetuning(args: argparse.Namespace) -> Figures:
    """Teach a new word for one class on 16 photographs, and count its uses on others.

    Each figure is a percentage, followed by the number of boxes that it is of.
    """
    labelled, unseen = _draw_photographs(args)
    cfg = model_config(args.model, device=args.device)
    with tempfile.TemporaryDirectory() as folder:
        output, report, start = Path(folder, "model"), Path(folder, "report"), time.process_time()
        outcome = finetune(cfg, labelled, output, report, forget=args.forget, steps=args.steps)
        figures = {
            "cpu_seconds": time.process_time() - start,
            "trained_on": outcome.trained_on,
            "steps": outcome.steps,
        }
        tuned = load_dense_captioner(model_config(output, device=args.device), cached=True)
    earlier, mapper = load_dense_captioner(cfg, cached=True), CaptionMapper(cfg, is_train=False)
    figures["word_was_known"] = bool(earlier.vocabulary and earlier.vocabulary.known_ids(args.word))
    counts: dict[str, list[bool]] = defaultdict(list)
    for record in unseen:
        for key, outcomes in _judge(earlier, tuned, mapper, record, args).items():
            counts[key] += outcomes
    for key, outcomes in counts.items():
        figures[key] = 100 * sum(outcomes) / max(len(outcomes), 1)
        figures[f"{key}_of"] = len(outcomes)
    return figures


@torch.no_grad()
def _judge(
    earlier: DenseCaptioner,
    tuned: DenseCaptioner,
    mapper: CaptionMapper,
    record: Record,
    args: argparse.Namespace,
) -> dict[str, list[bool]]:
    """Return for each figure what the sizeable objects of one photograph add to it."""
    mapped, sizeable = mapper(record), _sizeable(record)
    taught = [region for region in sizeable if region["caption"] == args.name]
    others = [region for region in sizeable if region["caption"] != args.name]

    def captions(model: DenseCaptioner, regions: list[Record]) -> list[str]:
        return caption_true_boxes(model, mapped, {"annotations": regions}) if regions else []

    def have_word(texts: list[str]) -> list[bool]:
        return [args.word in tokenize(text) for text in texts]

    own = tuned([mapped])[0]["instances"].to("cpu")  # They come by falling score.

    def own_captions(regions: list[Record]) -> list[str]:
        """Return the caption of the best own region on each object that has one."""
        corners = torch.from_numpy(annotation_boxes(regions, BoxMode.XYXY_ABS))
        overlaps = pairwise_iou(Boxes(corners), own.pred_boxes) >= _MIN_IOU
        return [own.pred_captions[int(row.nonzero()[0])] for row in overlaps if row.any()]

    before, after = ([*map(name_of, captions(model, others))] for model in (earlier, tuned))
    return {
        "word_for_given_boxes": have_word(captions(tuned, taught)),
        "word_for_lone_boxes": have_word([captions(tuned, [region])[0] for region in taught]),
        "word_for_own_regions": have_word(own_captions(taught)),
        "others_keep_name": [old == new for old, new in zip(before, after, strict=True)],
        "others_take_word": [name == args.word for name in after],
        "others_take_word_in_own_regions": [
            name_of(text) == args.word for text in own_captions(others)
        ],
    }


def _draw_photographs(args: argparse.Namespace) -> tuple[list[Record], list[Record]]:
    """Return photographs with only the class labelled, and others with the class and without."""
    records = load_dataset(str(datasets_root() / "everyday" / "objects_train.json"))
    # In the photographs of the other sources, an object may share a box or have none.
    usable = [r for r in records if Path(r["file_name"]).name.startswith(("coco_", "voc_"))]
    showing, without = [], []
    for index in np.random.RandomState(args.seed).permutation(len(usable)):
        record = usable[index]
        if any(region["caption"] == args.name for region in _sizeable(record)):
            showing.append(record)
        elif all(region["caption"] != args.name for region in record["annotations"]):
            without.append(record)
    if len(showing) <= _LABELLED:
        raise InputError(f'Only {len(showing)} photographs show a sizeable "{args.name}".')
    label = {"caption": f"a {args.word}"}
    labelled = [
        r | {"annotations": [a | label for a in r["annotations"] if a["caption"] == args.name]}
        for r in showing[:_LABELLED]
    ]
    return labelled, showing[_LABELLED:][: args.images] + without[: args.images]


def _sizeable(record: Record) -> list[Record]:
    least = _MIN_SHARE_OF_IMAGE * record["width"] * record["height"]
    return [a for a in record["annotations"] if a["bbox"][2] * a["bbox"][3] >= least]

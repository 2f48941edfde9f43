"""Give photographs boxes and phrases to train on, chosen by SigLIP from a list of phrases."""

import argparse
import os
from pathlib import Path

from ..data.media.sources import find_sources
from ..engine.checkpoints import model_config
from ..engine.training.teacher.boxes import NamedBox, read_labelled
from ..engine.training.teacher.labelling import label_photographs
from ..engine.training.teacher.phrases import read_phrases, select_phrases
from ..errors import InputError
from .common import positive, start_logging


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="*", metavar="INPUT", help="unlabelled images, or folders of them")
    add(
        "--objects",
        nargs=2,
        action="append",
        default=[],
        metavar=("LABELS", "IMAGES"),
        help="detection labels or ADE20K's masks, and their images' folder; may be repeated",
    )
    add("--phrases", required=True, metavar="FILE", help="one phrase a line, or an annotation file")
    add("--output", required=True, type=Path, metavar="DIR", help="the folder for the labels")
    add("--min-count", type=positive, default=5, metavar="N", help="drop phrases with a rarer word")
    add("--detector", default="facebook/detr-resnet-50", metavar="NAME", help="it finds more boxes")
    add("--config-file", default="everyday/general.yaml", metavar="FILE", help="the model to teach")
    add("--trunk", metavar="DIR", help="the model's public trunk, in place of downloading it")
    add("--device", help="such as cpu or cuda:1; default: the best present")


def run(args: argparse.Namespace) -> int:
    start_logging(quiet=True)
    if not (args.inputs or args.objects):
        raise InputError("Give photographs to label: as INPUT, or with --objects.")
    cfg = model_config(args.config_file, device=args.device, trunk=args.trunk)
    sources = find_sources(args.inputs, videos=False) if args.inputs else []
    photographs: dict[str, list[NamedBox]] = {os.path.abspath(x.path): [] for x in sources}
    for labels, images in args.objects:
        for path, boxes in read_labelled(labels, images):
            photographs.setdefault(os.path.abspath(path), []).extend(boxes)
    limit = cfg.MODEL.PHRASE_MEMORY.CAPACITY
    phrases = select_phrases(read_phrases(args.phrases), min_count=args.min_count, limit=limit)
    failures = label_photographs(cfg, photographs, phrases, args.output, detector=args.detector)
    print(args.output / "regions.json", args.output / "phrases.safetensors", sep="\n")
    return 1 if failures else 0

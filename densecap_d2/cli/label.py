"""Give photographs boxes and phrases to train on, chosen by SigLIP from a list of phrases."""

import argparse
import os

from ..data.media.sources import find_sources
from ..engine.checkpoints import model_config
from ..engine.training.teacher.boxes import NamedBox, read_labelled
from ..engine.training.teacher.labelling import label_photographs
from ..engine.training.teacher.phrases import read_phrases, select_phrases
from ..errors import InputError
from .common import start_logging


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

#!/usr/bin/env python3
"""Time the package at Visual Genome's sizes. Run it on an idle machine; docs/speed.md has more."""

import argparse
import json
import sys
from pathlib import Path

import torch
from benchmarks import families, files, finetuning, gpu_check, models, report, trained

from densecap_d2 import DenseCapError
from densecap_d2.choices import GENERAL, PRECISIONS, RUNTIMES, STARTER
from densecap_d2.cli.common import start_logging
from densecap_d2.cli.flags import add_config_arguments, positive
from densecap_d2.process import tune_process

JOBS = {
    "inference": models.inference,
    "decoder": models.decoder,
    "training": models.training,
    "scaling": models.scaling,
    "deformable": models.deformable,
    "scoring": files.scoring,
    "loading": files.loading,
    "predict": trained.predict,
    "agreement": trained.agreement,
    "search": trained.search,
    "index": trained.index,
    "finetuning": finetuning.finetuning,
    "report": report.report,
    "gpu-check": gpu_check.gpu_check,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    jobs = parser.add_subparsers(dest="job", required=True)
    for name, job in JOBS.items():
        options = jobs.add_parser(name, help=(job.__doc__ or "").partition("\n")[0])
        add = options.add_argument
        add("--json", action="store_true", help="print the figures as JSON")
        add("--device", default="cuda" if name == "gpu-check" else "cpu")
        add("--threads", type=positive, default=2)
        if name == "gpu-check":
            add("--families", nargs="+", choices=families.FAMILIES, help="default: all")
            add("--small", action="store_true", help="narrow models on small images, as on a CPU")
            continue
        add("--repeats", type=positive, default=5, help="the median of so many is reported")
        if name in ("inference", "predict", "agreement"):
            add("--runtime", choices=RUNTIMES, default="onnx" if name == "agreement" else "torch")
            add("--precision", choices=PRECISIONS, default="float32")
        if name in ("scoring", "loading"):
            add("--images", type=positive, default=5_000 if name == "scoring" else 108_077)
            add("--phrases", type=Path, metavar="FILE", help="real phrases, one a line")
        elif name == "index":
            add("--model", default=GENERAL, metavar="DIR")
            add("--images", type=positive, default=100_000)
        elif name in ("predict", "search", "agreement"):
            add("--model", default=STARTER, metavar="DIR")
            add("--dataset", default="flickr8k_regions_val", help="a name, or an annotation file")
            if name == "agreement":
                add("--images", type=positive, default=100)
        elif name == "report":
            add("--images", type=positive, default=10_000)
            add("--regions", type=positive, default=32, help="of each image")
        elif name == "finetuning":
            add("--model", default=GENERAL, metavar="DIR")
            add("--name", default="cat", help="a class of Pascal VOC")
            add("--word", default="moggy", help="the word to teach for it, in lower case")
            add("--images", type=positive, default=30, help="to test on, with it and without it")
            add("--seed", type=int, default=0, help="draws the photographs")
            add("--steps", type=positive)
            add("--forget", action="store_true")
        elif name != "deformable":
            add_config_arguments(options, default="visual_genome/etdc.yaml")
    args = parser.parse_args()
    start_logging(quiet=True)
    tune_process()
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    try:
        figures = JOBS[args.job](args)
    except DenseCapError as error:
        print(f"benchmark: error: {error}", file=sys.stderr)
        return 2
    lines = [f"{k}: {round(v, 3) if isinstance(v, float) else v}" for k, v in figures.items()]
    print(json.dumps(figures) if args.json else "\n".join(lines))
    return 1 if figures.get("failed") else 0


if __name__ == "__main__":
    sys.exit(main())

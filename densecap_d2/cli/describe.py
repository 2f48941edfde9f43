"""Give each photograph a sentence, keywords and regions."""

import argparse

from detectron2.utils import comm

from ..data.media.sources import find_sources
from ..engine.devices import device_for, runtime_for
from ..engine.distributed import joined_if_launched
from ..engine.inference.batch_description import RECORDS, TABLE, describe_files
from .common import interruptible, model_from, predictor_options, start_logging


def run(args: argparse.Namespace) -> int:
    """Describe the inputs into the folder, and return 1 if any of them failed, or else 0."""
    start_logging(quiet=True)
    args.runtime = runtime_for(args.runtime, args.precision)
    args.device = device_for(args.runtime, args.device)
    cfg, sources = model_from(args), find_sources(args.inputs, videos=False)
    with joined_if_launched(cfg.MODEL.DEVICE), interruptible():
        options = predictor_options(args)
        failures = describe_files(cfg, sources, args.output, xmp=args.xmp, **options)
        if comm.is_main_process():
            print(*(args.output / name for name in (RECORDS, TABLE, "report.html")), sep="\n")
    return 1 if failures else 0

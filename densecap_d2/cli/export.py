"""Make a small model folder for inference out of a run."""

import argparse

from ..config import get_config
from ..engine.inference.export import export_model
from .common import start_logging


def run(args: argparse.Namespace) -> int:
    start_logging(quiet=True)
    export_model(get_config(args.run), args.output, small=args.small)
    print(args.output)
    return 0

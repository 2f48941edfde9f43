"""Make a small model folder for inference out of a run."""

import argparse
from pathlib import Path

from ..config import get_config
from ..engine.inference.export import export_model
from .common import start_logging


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN_DIR", help="a run's folder, or one checkpoint in it")
    add("output", metavar="OUT_DIR", type=Path, help="a new or empty folder")
    add("--small", action="store_true", help="float16, and a frozen public trunk by name only")


def run(args: argparse.Namespace) -> int:
    start_logging(quiet=True)
    export_model(get_config(args.run), args.output, small=args.small)
    print(args.output)
    return 0

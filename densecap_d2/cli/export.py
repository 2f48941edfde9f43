"""Make a small model folder for inference out of a run."""

import argparse

from ..config import get_config
from ..engine.inference.export import export_model
from ..errors import InputError
from .common import start_logging


def run(args: argparse.Namespace) -> int:
    start_logging(quiet=True)
    if args.precision and not args.onnx:
        raise InputError("--precision is that of model.onnx. Add --onnx, or leave it out.")
    onnx = (args.precision or "float32") if args.onnx else None
    export_model(get_config(args.run), args.output, small=args.small, onnx=onnx)
    print(args.output)
    return 0

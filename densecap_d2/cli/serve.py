"""Describe photographs and search an album over HTTP, and in a page."""

import argparse
import os
import signal
import sys

from ..engine.inference.predictor import CaptionPredictor
from ..engine.retrieval.region_index import RegionIndex
from ..errors import InputError
from ..modeling import captions_whole_images
from ..server.album import Album
from ..server.app import build_app
from ..server.listener import TOKEN_VARIABLE, build_server, listen, url_of
from .common import model_from, start_logging


def run(args: argparse.Namespace) -> int:
    start_logging(quiet=True)
    token = os.environ.get(TOKEN_VARIABLE, "")
    with listen(args.host, args.port, token) as listener:
        cfg = model_from(args)
        if captions_whole_images(cfg):
            raise InputError("This model captions whole images, and the server needs regions.")
        # uvicorn handles the signal while it runs, and passes it on once it has shut down.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        predictor, album = CaptionPredictor(cfg), None
        if args.photos:
            index = RegionIndex(args.photos, predictor, folder=args.index, refresh=False)
            album = Album(args.photos, index)
        print(url_of(listener), flush=True)
        build_server(build_app(predictor, album, token)).run([listener])
    return 0

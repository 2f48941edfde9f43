"""Find the regions that best fit a phrase."""

import argparse
import json
import os
import sys

from ..data import read_image
from ..engine import RegionIndex
from ..storage.files import cache_root
from ..storage.outputs import remove_output
from ..visualization import draw_crops, require_room_for_picture, save_picture
from .common import model_from, start_logging

_CROPS_DRAWN = 50


def run(args: argparse.Namespace) -> int:
    start_logging(quiet=True)
    picture = args.output or cache_root() / "crops.png"
    require_room_for_picture(picture, "search", inputs=args.inputs)
    index = RegionIndex(args.inputs, model_from(args), folder=args.index)
    hits = index.search(args.query, args.top_k, threshold=args.threshold)
    if args.json:
        print(json.dumps(hits))
    for path, bbox, score, caption in [] if args.json else map(dict.values, hits):
        print(f"{score:.2f}\t{path}\t{' '.join(f'{value:.0f}' for value in bbox)}\t{caption}")
    if not hits:
        print("No region fits.", file=sys.stderr)
        remove_output(picture, "search")  # It shows the hits of an earlier query.
    else:
        crops = (
            (read_image(path), box, [f"{rank}. {score:.2f}  {caption}", os.path.basename(path)])
            for rank, (path, box, score, caption) in enumerate(
                map(dict.values, hits[:_CROPS_DRAWN]), 1
            )
        )
        save_picture(draw_crops(args.query, crops), picture, "search")
        print(f"The crops are in {picture}", file=sys.stderr)
    return 1 if index.failures else 0

"""Find the regions that best fit a phrase, or that look most like an example."""

import argparse
import json
import os
import sys

from ..data import read_image
from ..data.formats.fields import looks_like_image
from ..engine.retrieval.region_index import RegionIndex
from ..errors import InputError
from ..storage.files import cache_root
from ..storage.outputs import remove_output
from ..visualization import draw_crops, require_room_for_picture, save_picture
from .common import start_logging

_CROPS_DRAWN = 50


def run(args: argparse.Namespace) -> int:
    start_logging(quiet=True)
    picture = args.output or cache_root() / "crops.png"
    examples = [args.query] if args.by_example or args.box else []
    if not examples and looks_like_image(args.query) and os.path.isfile(args.query):
        raise InputError(f"{args.query} is an image. To find regions like it, add --by-example.")
    require_room_for_picture(picture, "search", inputs=[*examples, *args.inputs])
    example = read_image(args.query) if examples else None
    options = {"folder": args.index, "device": args.device, "trunk": args.trunk}
    index = RegionIndex(args.inputs, args.model, **options)
    if example is None:
        title, hits = args.query, index.search(args.query, args.top_k, threshold=args.threshold)
    else:
        title = f"Like {os.path.basename(args.query)}"
        hits = index.similar(example, args.box, args.top_k, threshold=args.threshold)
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
        save_picture(draw_crops(title, crops), picture, "search")
        print(f"The crops are in {picture}", file=sys.stderr)
    return 1 if index.failures else 0

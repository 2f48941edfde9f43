"""Report what training would read of an annotation file, and what it would skip."""

import argparse
import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..data import Records, has_boxes, load_dataset, read_image, survey
from ..data.datasets.usable import Survey, require_stated_size, usable_phrases
from ..data.formats.table import AnnotationTable
from ..data.media.images import ImageError
from ..errors import InputError
from ..progress import progress
from ..storage.outputs import remove_output, require_replaceable
from ..visualization import draw_regions, save_picture
from .common import start_logging
from .flags import SAMPLES_DRAWN

logger = logging.getLogger(__name__)

_REGIONS_DRAWN = 10


def run(args: argparse.Namespace) -> int:
    """Print the counts, and return the exit status."""
    start_logging()
    if args.draw and not args.images:
        raise InputError("--draw needs --images.")
    records = load_dataset(args.annotations, args.images or "", open_images=bool(args.images))
    max_words = args.max_words or (15 if has_boxes(records) else 20)
    samples = [args.draw / f"sample_{n + 1}.png" for n in range(SAMPLES_DRAWN) if args.draw]
    require_replaceable(samples, "check", inputs=(record["file_name"] for record in records))
    if args.images:
        totals = Survey()
        for record in _readable(records, totals):
            totals.add(usable_phrases(record, max_words))
            if totals.images <= len(samples):
                _draw(record, max_words, samples[totals.images - 1])
        for outdated in samples[totals.images :]:
            remove_output(outdated, "check")
    else:
        totals = survey(records, max_words)
    if isinstance(records, AnnotationTable):
        totals.skipped.update(records.origin.skipped)
    skipped = dict(sorted(totals.skipped.items()))
    origin = _origin_lines(records)
    if args.json:
        for line in origin:
            logger.info("%s", line)
        print(json.dumps({"images": totals.images, "regions": totals.phrases, "skipped": skipped}))
    else:
        print(*origin, f"images: {totals.images}", sep="\n")
        print(f"{'regions' if has_boxes(records) else 'captions'}: {totals.phrases}")
        print("skipped:" if skipped else "skipped: nothing")
        for reason, count in skipped.items():
            print(f"  {reason}: {count}")
    return 0


def _origin_lines(records: Records) -> list[str]:
    """Say which format was recognised, and which field gave the captions if there was a choice."""
    if not isinstance(records, AnnotationTable):
        return []
    name, sources = records.origin.format_name, records.origin.caption_sources
    return [f"format: {name}", *([f"captions from: {sources}"] if sources else [])]


def _readable(records: Records, totals: Survey) -> Iterator[dict[str, Any]]:
    for record in progress(records, unit="image"):
        try:
            height, width, _ = read_image(record["file_name"]).shape
            require_stated_size(record, height, width)
        except ImageError as error:
            logger.warning("%s", error)
            totals.skipped[error.reason] += 1
        else:
            yield record | {"height": height, "width": width}


def _draw(record: dict[str, Any], max_words: int, picture: Path) -> None:
    usable = usable_phrases(record, max_words)
    boxes = [] if usable.corners is None else usable.corners[:_REGIONS_DRAWN].tolist()
    phrases = usable.phrases[:_REGIONS_DRAWN]
    save_picture(draw_regions(read_image(record["file_name"]), boxes, phrases), picture, "check")

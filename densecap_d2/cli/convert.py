"""Write labels or results in any format as plain records, or as tasks for Label Studio."""

import argparse
import logging

from ..data.datasets.conversion import read_for_certain, write_label_studio_tasks, write_records
from ..storage.outputs import require_replaceable
from .common import start_logging

logger = logging.getLogger(__name__)

_STEPS = (
    "Start Label Studio with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true and "
    "LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT=%s. In a new project, paste %s as the labelling "
    "interface, add %s as local storage (do not sync it), and import %s."
)


def run(args: argparse.Namespace) -> int:
    """Write the files, print their names, and return the exit status."""
    start_logging()
    source = args.file.resolve()
    output = args.output or source.parent / f"{source.stem}.{args.to}.json"
    config = output.parent / f"{output.stem}.config.xml"
    outputs = [output] if args.to == "records" else [output, config]
    require_replaceable(
        outputs, "convert", inputs=source.rglob("*") if source.is_dir() else [source]
    )
    options = {"text": args.text, "box_format": args.box_format or ""}
    table = read_for_certain(args.file, args.images, **options)
    sources = table.origin.caption_sources
    logger.info("Read as %s%s.", table.origin.format_name, sources and f", captions from {sources}")
    if args.to == "records":
        write_records(table, output)
        print(output)
    else:
        folder = write_label_studio_tasks(table, output, config)
        logger.info(_STEPS, folder.parent, config, folder, output)
        print(output, config, sep="\n")
    return 0

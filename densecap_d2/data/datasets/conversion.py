"""Converts labels in any format to plain records, or to tasks for Label Studio."""

import logging
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...storage.outputs import write_output
from ..formats import read_annotations
from ..formats.export import label_studio_config, label_studio_task, plain_records
from ..formats.predictions import write_predictions
from ..formats.readers import PLAIN
from ..formats.table import AnnotationTable
from ..media.images import ImageError
from .box_fit import find_misfit
from .image_files import actual_sizes, measured_sizes, with_images, with_pixel_boxes
from .usable import require_stated_size

logger = logging.getLogger(__name__)


def read_for_certain(
    path: Path, image_root: str = "", *, text: str = "", box_format: str = ""
) -> AnnotationTable:
    """Return all of a file's labels in pixels, or refuse if they may be corners.

    Args:
        text, box_format: as in `ReadOptions`.
    """
    table = read_annotations(path, text=text, box_format=box_format)
    table = with_pixel_boxes(with_images(table, path, image_root), path, strict=True)
    sizes = actual_sizes(table) if table.has_boxes else table.sizes
    for row in np.flatnonzero(sizes.all(1) & table.sizes.all(1) & (sizes != table.sizes).any(1)):
        try:
            require_stated_size(table[int(row)], *sizes[row].tolist())
        except ImageError as error:
            logger.warning("%s", error)
    if misfit := find_misfit(table, np.where(table.sizes, table.sizes, sizes)):
        is_open = not box_format and table.origin.format_name in [each.NAME for each in PLAIN]
        if misfit.is_corners and is_open:
            raise InputError(
                f"{path}: {misfit.message} `--box-format xywh` keeps them as they are."
            )
        logger.warning("%s: %s", path, misfit.message)
    name, count = Counter(table.file_names).most_common(1)[0]
    if count > 1:
        raise InputError(f"{path}: {count} images or video frames have the one file name {name}.")
    return table


def write_records(table: AnnotationTable, output: Path) -> None:
    """Write one record for each region or caption."""
    if unlabelled := np.count_nonzero(np.diff(table.spans) == 0):
        logger.warning("%d images have no caption, and so no record.", unlabelled)
    records = (record for row in range(len(table)) for record in plain_records(table, row))
    write_predictions(output, records, "convert")


def write_label_studio_tasks(table: AnnotationTable, output: Path, config: Path) -> Path:
    """Write the tasks and their labelling config, and return the folder that holds the images."""
    paths = [os.path.abspath(os.path.join(table.image_root, name)) for name in table.file_names]
    table = replace(table, image_root="", file_names=paths)
    table = replace(table, sizes=measured_sizes(table, range(len(table))))
    if unknown := [path for path, size in zip(paths, table.sizes, strict=True) if not size.all()]:
        raise InputError(
            f"Label Studio needs each image's size, and {len(unknown)} images cannot be opened, "
            f"such as {unknown[0]}. Name their folder with --images."
        )
    folder = Path(os.path.commonpath([os.path.dirname(path) for path in paths]))
    # Label Studio serves only a folder that lies below its document root.
    tasks = (label_studio_task(table, row, folder.parent) for row in range(len(table)))
    write_predictions(output, tasks, "convert")
    with write_output(config, "convert") as stream:
        stream.write(label_studio_config(table).encode())
    return folder

"""Gives loose files their boxes or their truth, and predictions the ids that the truth uses."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...errors import InputError
from ...metrics import Prediction
from ..formats import read_annotations, read_boxes
from ..formats.fields import ImageId, image_id
from ..formats.predictions import has_own_layout, read_predictions
from ..formats.table import AnnotationTable, Records, without_regions
from ..media.images import ImageError
from ..media.sources import Source
from .box_fit import find_misfit
from .box_names import names_of_classes
from .catalog import load_dataset
from .image_files import actual_sizes, measured_sizes, with_pixel_boxes
from .names import match_files, match_ids
from .usable import box_faults, describe, require_stated_size

logger = logging.getLogger(__name__)


class GivenBoxes(NamedTuple):
    """Holds an image's boxes as x, y, width, height, and for each a name or None."""

    boxes: list[list[float]]
    names: list[str | None]


def rows_of_files(records: Records, paths: Sequence[str]) -> dict[str, int]:
    """Return the row of the data set that describes each file, for the files that it has."""
    foreign = isinstance(records, AnnotationTable) and records.origin.foreign_paths
    matches = match_files(list(_names(records)), paths, foreign=foreign)
    rows = {index: row for row, index in matches.items()}
    return {path: rows[index] for index, path in enumerate(paths) if index in rows}


def given_boxes(sources: Sequence[Source], path: Path, names: str = "") -> dict[Source, GivenBoxes]:
    """Return the boxes that a file gives each input, in their order.

    Whatever `densecap check` would find is a warning. No box is left out.

    Args:
        names: where the names of numbered classes are, as `names_of_classes` takes it.
    """
    table = read_boxes(path)
    rows = rows_of_files(table, [source.path for source in sources])
    if not rows:
        raise InputError(
            f"{path} has no box for any input. Its first image is {table.file_names[0]}, and a "
            "folder in a name must be the input's folder too."
        )
    if len(rows) < len(sources):
        logger.warning("%d inputs are not in %s, and are left out.", len(sources) - len(rows), path)
    if unused := len(table) - len(rows):
        logger.warning("%d images of %s are not among the inputs.", unused, path)
    table = replace(table.select(list(rows.values())), file_names=list(rows))
    table = with_pixel_boxes(table, path, strict=False)
    _warn_of_faults(table, path)
    name_of = names_of_classes(
        {c for i in range(len(table)) for c in table.phrases(i)}, path, names
    )
    # The results keep the file's own ids, so that they can be joined to it again.
    return {
        Source(record["file_name"], record["image_id"]): GivenBoxes(
            [region["bbox"] for region in record["annotations"]],
            [name_of[region["caption"]] for region in record["annotations"]],
        )
        for record in table
    }


def truth_for(sources: Sequence[Source], name: str, *, boxes: bool) -> Records:
    """Return the data set `name`. If its boxes need their images' sizes, the inputs give those."""
    truth = load_dataset(name, boxes=boxes, open_images=False)
    if not isinstance(truth, AnnotationTable) or not truth.images_to_measure():
        return truth
    paths = {row: path for path, row in rows_of_files(truth, [s.path for s in sources]).items()}
    names = [paths.get(row, "") for row in range(len(truth))]
    return truth.in_pixels(measured_sizes(replace(truth, image_root="", file_names=names), paths))


def predictions_for(truth: Records, path: Path) -> list[Prediction]:
    """Read predictions in any format, with the truth's ids and in its images' pixels."""
    true_ids = [image_id(record["image_id"]) for record in without_regions(truth)]
    true_names = dict(zip(true_ids, _names(truth), strict=True))
    if has_own_layout(path):
        predictions, names = read_predictions(path)
        if isinstance(truth, AnnotationTable) and not truth.origin.has_names:
            return predictions
        ids = {old: new for old, new in match_ids(names, true_names).items() if old != new}
        return [
            p._replace(image_id=ids[p.image_id]) if p.image_id in ids else p for p in predictions
        ]
    table = read_annotations(path)
    if not table.has_boxes:
        raise InputError(f"{path} holds captions of whole images, and the truth has boxes.")
    if table.origin.has_names:
        ids = match_ids(dict(zip(table.image_ids, table.file_names, strict=True)), true_names)
        table = replace(table, image_ids=[ids.get(given, given) for given in table.image_ids])
    if table.origin.units != "pixels":
        table = _in_true_pixels(table, truth, true_ids, path)
    scores = table.scores
    if not len(scores):
        logger.warning("%s has no scores, so each image's regions rank in their order.", path)
        scores = np.zeros(len(table.boxes))
        for start, stop in table.spans:
            scores[start:stop] = -np.arange(stop - start)
    elif np.isnan(scores).any():
        raise InputError(
            f"{path}: {np.isnan(scores).sum()} regions lack the score that others have."
        )
    return [
        Prediction(table.image_ids[row], tuple(box), score, caption)
        for row, (start, stop) in enumerate(table.spans)
        for box, score, caption in zip(
            table.boxes[start:stop].tolist(),
            scores[start:stop].tolist(),
            table.phrases(row),
            strict=True,
        )
    ]


def _names(records: Records) -> Sequence[str]:
    if isinstance(records, AnnotationTable):
        return records.file_names
    return [record.get("file_name", "") for record in records]


def _in_true_pixels(
    table: AnnotationTable, truth: Records, true_ids: list[ImageId], path: Path
) -> AnnotationTable:
    """Scale the boxes by the size that the truth states, or else by that of its image."""
    images = dict(zip(true_ids, without_regions(truth), strict=True))
    unknown = {"height": 1, "width": 1}  # Such an image is not scored, so any size serves.
    records = [images.get(given, unknown) for given in table.image_ids]
    sizes = np.array([[record.get("height", 0), record.get("width", 0)] for record in records])
    names = [record.get("file_name", "") for record in records]
    return with_pixel_boxes(replace(table, sizes=sizes, file_names=names), path, strict=True)


def _warn_of_faults(table: AnnotationTable, path: Path) -> None:
    sizes = actual_sizes(table)
    faults, first = Counter[str](), ""
    for record, (height, width) in zip(table, sizes.tolist(), strict=True):
        if height:  # An image that cannot be opened is reported when its turn comes.
            try:
                require_stated_size(record, height, width)
            except ImageError as error:
                logger.warning("%s", error)
            _, reasons = box_faults(record | {"height": height, "width": width})
            for number, reason in enumerate(reasons, 1):
                if reason:
                    faults[reason] += 1
                    first = first or f"box {number} of {os.path.basename(record['file_name'])}"
    if faults:
        message = "%s has boxes with no area, or none inside the image (%s), such as %s. %s"
        logger.warning(message, path, describe(faults), first, "Their captions are empty.")
    if misfit := find_misfit(table, sizes):
        logger.warning("%s: %s", path, misfit.message)

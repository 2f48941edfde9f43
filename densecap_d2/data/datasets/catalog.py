"""Puts data sets into detectron2's catalog, and loads them by name or from a file."""

import logging
import os
from collections.abc import Callable
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.data import DatasetCatalog, MetadataCatalog

from ...errors import IMPORT_CURE, InputError, MissingFileError
from ...storage.files import StrPath, require
from ..formats import read_annotations
from ..formats.table import AnnotationTable, Records, has_boxes
from .box_fit import find_misfit
from .image_files import measured_sizes, with_images, with_pixel_boxes

logger = logging.getLogger(__name__)

_IMAGES_EXAMINED = 200


def register_dense_captions(
    name: str, annotations: StrPath, image_root: StrPath, *, split: StrPath = ""
) -> None:
    """Make your own regions a data set for `DATASETS.TRAIN` and `DATASETS.TEST`.

    Nothing is read until the data set is used.

    Args:
        annotations: a file in one of the formats of docs/data.md.
        image_root: the folder that its file names are relative to.
        split: a value of the file's own "split" field, or a text file that lists images.
    """
    load = partial(_load_file, name, Path(annotations), Path(image_root), str(split), boxes=True)
    register(name, load, boxes=True, image_root=str(image_root))


def register_image_captions(
    name: str, annotations: StrPath, image_root: StrPath, *, split: StrPath = ""
) -> None:
    """Do as `register_dense_captions` does, for captions of whole images."""
    load = partial(_load_file, name, Path(annotations), Path(image_root), str(split), boxes=False)
    register(name, load, boxes=False, image_root=str(image_root))


def register(name: str, load: Callable[[], Records], *, boxes: bool, **metadata: Any) -> None:
    """Put a data set of regions or of whole-image captions into the catalog."""
    if name in DatasetCatalog:
        raise InputError(f'A data set named "{name}" is already registered.')
    DatasetCatalog.register(name, load)
    if boxes:
        metadata |= {"thing_classes": ["region"]}
    kind = "dense_captions" if boxes else "image_captions"
    MetadataCatalog.get(name).set(evaluator_type=kind, **metadata)


def load_dataset(
    name: str, image_root: str = "", *, boxes: bool | None = None, open_images: bool = True
) -> Records:
    """Return a data set's dicts, and warn if a file's boxes do not seem to fit its images.

    Args:
        name: a registered data set, a file or folder of labels, or "FILE:SPLIT".
        image_root: for a file. By default its own folder, or the "images" in it.
        boxes: whether it must hold regions or whole-image captions. None: either.
        open_images: False leaves boxes that are relative to an unknown size as they are.
    """
    if name in DatasetCatalog:
        records: Records = DatasetCatalog.get(name)
    else:
        records = _load_table(*file_and_split(name), image_root, open_images=open_images)
    if not records:
        raise InputError(f'The data set "{name}" has no image.')
    return records if boxes is None else _of_kind(records, f'The data set "{name}"', boxes)


def file_and_split(name: str) -> tuple[Path, str]:
    """Return the parts of "FILE:SPLIT", where the split may be left out."""
    for path, split in ((name, ""), name.rpartition(":")[::2]):
        if path and os.path.exists(os.path.expanduser(path)):
            return Path(path).expanduser(), split
    similar = get_close_matches(name, DatasetCatalog.list())
    cure = (f"Similar names: {', '.join(similar)}. " if similar else "") + IMPORT_CURE
    raise MissingFileError(
        f'{Path(name).absolute()} does not exist, and no data set is named "{name}". {cure}'
    )


def _load_table(path: Path, split: str, image_root: str, *, open_images: bool) -> AnnotationTable:
    table = with_images(read_annotations(path, split), path, image_root)
    if open_images:
        table = with_pixel_boxes(table, path, strict=False)
    elif table.origin.raw_sizes:  # Only the images can say which of these are turned.
        table = replace(table, sizes=np.zeros_like(table.sizes))
    if table.has_boxes and table.origin.units == "pixels":
        sample = table[:: -(-len(table) // _IMAGES_EXAMINED)]
        sizes = measured_sizes(sample, range(len(sample))) if open_images else sample.sizes
        if misfit := find_misfit(sample, sizes):
            of_sample = f", in {len(sample)} of its images" if len(sample) < len(table) else ""
            logger.warning("%s%s: %s", path, of_sample, misfit.message)
    return table


def _load_file(name: str, path: Path, image_root: Path, split: str, *, boxes: bool) -> Records:
    require(path, f'It should hold the data set "{name}".')
    require(image_root, f'It should hold the images of the data set "{name}".')
    return _of_kind(_load_table(path, split, str(image_root), open_images=True), str(path), boxes)


def _of_kind(records: Records, what: str, boxes: bool) -> Records:
    kinds = ("captions of whole images, with no boxes", "regions with boxes")
    if has_boxes(records) != boxes:
        raise InputError(f"{what} holds {kinds[not boxes]}. Needed here: {kinds[boxes]}.")
    return records

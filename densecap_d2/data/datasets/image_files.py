"""Finds the image files that a label file names, and their sizes."""

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from ...storage.files import require
from ..formats.fields import looks_like_image
from ..formats.folders import folder_of
from ..formats.table import AnnotationTable
from ..media.images import ImageError, read_size
from ..media.sources import find_sources
from .names import match_files

logger = logging.getLogger(__name__)


def with_images(table: AnnotationTable, path: Path, image_root: str = "") -> AnnotationTable:
    """Return the table of the label file `path`, with names that lead to its images.

    Args:
        image_root: the images' folder. By default one of the usual places near the file.
    """
    if image_root:
        root = require(Path(image_root), f"It should hold the images of {path}.")
    else:
        root = _usual_folder(table, path)
    table = replace(table, image_root=str(root))
    # The folder that a file merely lies in may be a home folder, and is not searched.
    holds_both = root == folder_of(path) and any(looks_like_image(p.name) for p in root.rglob("*"))
    if not (image_root or "images" in root.parts[-2:] or holds_both):
        return table
    exist = (os.path.exists(root / name) and "../" not in name for name in table.file_names)
    if all(exist) if table.origin.foreign_paths or not table.origin.has_names else any(exist):
        return table
    files: list[str] = []
    with suppress(InputError):  # The folder may hold no image.
        files = [source.path for source in find_sources([str(root)], videos=False)]
    names = list(table.file_names)
    for row, index in match_files(names, files, foreign=table.origin.foreign_paths).items():
        names[row] = Path(files[index]).relative_to(root).as_posix()
    return replace(table, file_names=names)


def measured_sizes(table: AnnotationTable, rows: Iterable[int]) -> NDArray[np.int64]:
    """Return `table.sizes`, with those of `rows` that it lacks read from the images that exist."""
    sizes = table.sizes.copy()
    for row in rows:
        if not sizes[row].all():
            with suppress(ImageError):
                sizes[row] = read_size(os.path.join(table.image_root, table.file_names[row]))
    return sizes


def actual_sizes(table: AnnotationTable) -> NDArray[np.int64]:
    """Return the size of each image that exists, whatever the table states, and otherwise 0."""
    return measured_sizes(replace(table, sizes=np.zeros_like(table.sizes)), range(len(table)))


def with_pixel_boxes(table: AnnotationTable, path: Path, *, strict: bool) -> AnnotationTable:
    """Return the table with its boxes and sizes in the pixels of the upright images.

    Args:
        strict: refuse if any image's size is unknown. Otherwise, only if all are.
    """
    if table.origin.raw_sizes:
        actual = actual_sizes(table)
        is_turned = (actual == table.sizes[:, ::-1]).all(1, keepdims=True)
        table = replace(table, sizes=np.where(is_turned, actual, table.sizes))
    rows = table.images_to_measure()
    sizes = measured_sizes(table, rows)
    if unknown := [row for row in rows if not sizes[row].all()]:
        problem = (
            f"{path} is {table.origin.format_name}, whose boxes need each image's size, and "
            f"{len(unknown)} images cannot be opened, such as "
            f"{os.path.join(table.image_root, table.file_names[unknown[0]])}."
        )
        if strict or len(unknown) == np.count_nonzero(np.diff(table.spans)):
            raise InputError(f"{problem} Name their folder with --images or DATASETS.IMAGE_ROOT.")
        logger.warning("%s Their regions are left out.", problem)
    return table.in_pixels(sizes)


def _usual_folder(table: AnnotationTable, path: Path) -> Path:
    folder = path if path.is_dir() else path.parent
    above = folder.absolute().parent
    # YOLO keeps the images of "labels/train" in "images/train".
    beside = [above / "images"] if folder.absolute().name == "labels" else []
    beside += [above.parent / "images" / folder.absolute().name] if above.name == "labels" else []
    usual = [
        folder / "images",
        *beside,
        folder,
        folder / "JPEGImages",
        above / "JPEGImages",
        above / "images",
    ]
    # `densecap predict` names its inputs from the working folder.
    places = (place for place in [*usual, Path()] if os.path.exists(place / table.file_names[0]))
    return next(places, next(filter(Path.is_dir, [folder / "images", *beside]), folder))

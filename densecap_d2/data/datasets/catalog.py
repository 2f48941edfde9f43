"""Putting data sets into detectron2's catalog, and taking them out."""

import os
from collections.abc import Callable
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog, MetadataCatalog

from ...errors import InputError, MissingFileError
from ...storage.files import StrPath, require
from ..formats import read_annotations
from ..formats.table import Records, has_boxes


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
    """The same as `register_dense_captions`, for captions of whole images."""
    load = partial(_load_file, name, Path(annotations), Path(image_root), str(split), boxes=False)
    register(name, load, boxes=False, image_root=str(image_root))


def register(name: str, load: Callable[[], Records], *, boxes: bool, **metadata: Any) -> None:
    if name in DatasetCatalog:
        raise InputError(f'A data set named "{name}" is already registered.')
    DatasetCatalog.register(name, load)
    if boxes:
        metadata |= {"thing_classes": ["region"]}
    kind = "dense_captions" if boxes else "image_captions"
    MetadataCatalog.get(name).set(evaluator_type=kind, **metadata)


def load_dataset(name: str, image_root: str = "", *, boxes: bool | None = None) -> Records:
    """
    Args:
        name: a registered data set, an annotation file, or "FILE:SPLIT".
        image_root: for a file. By default its own folder, or the "images" in it.
        boxes: whether it must hold regions or whole-image captions. None: either.
    """
    if name in DatasetCatalog:
        records: Records = DatasetCatalog.get(name)
    else:
        path, split = _as_file(name)
        table = read_annotations(path, split)
        folder = path if path.is_dir() else path.parent
        if image_root:
            folder = require(Path(image_root), f"It should hold the images of {path}.")
        elif os.path.exists(folder / "images" / table.file_names[0]):
            folder /= "images"
        records = replace(table, image_root=str(folder))
    if not records:
        raise InputError(f'The data set "{name}" has no image.')
    return records if boxes is None else _of_kind(records, f'The data set "{name}"', boxes)


def _as_file(name: str) -> tuple[Path, str]:
    for path, split in ((name, ""), name.rpartition(":")[::2]):
        if path and os.path.exists(os.path.expanduser(path)):
            return Path(path).expanduser(), split
    similar = get_close_matches(name, DatasetCatalog.list())
    cure = f"Similar names: {', '.join(similar)}." if similar else "See docs/data.md."
    raise MissingFileError(
        f'{Path(name).absolute()} does not exist, and no data set is named "{name}". {cure}'
    )


def _load_file(name: str, path: Path, image_root: Path, split: str, *, boxes: bool) -> Records:
    table = read_annotations(require(path, f'It should hold the data set "{name}".'), split)
    require(image_root, f'It should hold the images of the data set "{name}".')
    return _of_kind(replace(table, image_root=str(image_root)), str(path), boxes)


def _of_kind(records: Records, what: str, boxes: bool) -> Records:
    kinds = ("captions of whole images, with no boxes", "regions with boxes")
    if has_boxes(records) != boxes:
        raise InputError(f"{what} holds {kinds[not boxes]}. Needed here: {kinds[boxes]}.")
    return records

"""Putting data sets into detectron2's catalog, and taking them out."""

from collections.abc import Callable
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog, MetadataCatalog

from ..errors import InputError
from ..files import StrPath, require
from .readers import read_regions
from .table import Records


def register_dense_captions(name: str, annotations: StrPath, image_root: StrPath) -> None:
    """Make your own regions a data set for `DATASETS.TRAIN` and `DATASETS.TEST`.

    Nothing is read until the data set is used.

    Args:
        annotations: a file in one of the formats of docs/data.md.
        image_root: the folder that its file names are relative to.
    """

    def load() -> Records:
        table = read_regions(require(Path(annotations), f'It should hold the data set "{name}".'))
        root = require(Path(image_root), f'It should hold the images of the data set "{name}".')
        return replace(table, image_root=str(root))

    register(name, load, image_root=str(image_root))


def register(name: str, load: Callable[[], Records], **metadata: Any) -> None:
    if name in DatasetCatalog:
        raise InputError(f'A data set named "{name}" is already registered.')
    DatasetCatalog.register(name, load)
    MetadataCatalog.get(name).set(
        thing_classes=["region"], evaluator_type="dense_captions", **metadata
    )


def load_dataset(name: str) -> Records:
    if name not in DatasetCatalog:
        similar = get_close_matches(name, DatasetCatalog.list())
        cure = f"Similar names: {', '.join(similar)}." if similar else "See docs/data.md."
        raise InputError(f'No data set is named "{name}". {cure}')
    records: Records = DatasetCatalog.get(name)
    if not records:
        raise InputError(f'The data set "{name}" has no image.')
    return records

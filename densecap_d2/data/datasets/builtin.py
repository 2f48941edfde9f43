"""Defines the data sets that are known by name. Registering them reads nothing."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...storage.files import datasets_root, require
from ..formats import fields, read_annotations
from ..formats.fields import ImageId, field, parse_each
from ..formats.json_file import JsonFile
from ..formats.table import AnnotationTable
from . import scenes
from .catalog import register

logger = logging.getLogger(__name__)

_ROOT = "DETECTRON2_DATASETS names the folder of all data sets; docs/data.md shows its layout."
_VISUAL_GENOME = f"Get it at https://homes.cs.washington.edu/~ranjay/visualgenome/api.html. {_ROOT}"
_SPLITS = f"It is info/densecap_splits.json in https://github.com/jcjohnson/densecap. {_ROOT}"
_GRIT = f"It is linked from datasets/DATASETS.md in https://github.com/JialianW/GRiT. {_ROOT}"
_COCO = f"Download it from https://cocodataset.org/#download. {_ROOT}"
_KARPATHY = (
    "It is in caption_datasets.zip at https://cs.stanford.edu/people/karpathy/deepimagesent/. "
    + _ROOT
)
_FLICKR8K = (
    "It joins Flickr8k's photographs with the regions of Flickr30k Entities, "
    f"https://github.com/BryanPlummer/flickr30k_entities. {_ROOT}"
)
_FLICKR8K_DEV_IMAGES = 500


def register_builtin_datasets() -> None:
    """Put every built-in data set into detectron2's catalog."""
    regions: dict[str, Callable[[], AnnotationTable]] = {}
    captions: dict[str, Callable[[], AnnotationTable]] = {}
    for split in scenes.SPLITS:
        regions[f"scenes_regions_{split}"] = partial(scenes.load, split, "regions")
        captions[f"scenes_captions_{split}"] = partial(scenes.load, split, "captions")
    for split in ("train", "val", "fit", "dev"):
        regions[f"flickr8k_regions_{split}"] = partial(_load_flickr8k, split, boxes=True)
        captions[f"flickr8k_captions_{split}"] = partial(_load_flickr8k, split, boxes=False)
    for split in ("train", "val", "test"):
        regions[f"vg_v1.0_{split}"] = partial(_load_visual_genome, "v1.0", split)
        regions[f"vg_v1.2_{split}"] = partial(_load_visual_genome, "v1.2", split)
        regions[f"vg_coco_{split}"] = partial(_load_visual_genome, "v1.2", split, coco_only=True)
        captions[f"coco_karpathy_{split}"] = partial(_load_karpathy, split)
    for split in ("train", "test"):
        regions[f"vg_grit_{split}"] = partial(_load_grit, split)
    for split in ("train", "val"):
        captions[f"coco_captions_2017_{split}"] = partial(_load_coco, f"{split}2017")
    loaders = regions | captions
    for name, load in loaders.items():
        # "fit", and Flickr8k's "dev", are parts of "train".
        family = name.rpartition("_")[0]
        splits = scenes.SPLITS if family.startswith("scenes") else ("train", "val", "test")
        all_splits = [each for split in splits if (each := f"{family}_{split}") in loaders]
        register(name, load, boxes=name in regions, all_splits=all_splits)


def _load_flickr8k(split: str, *, boxes: bool) -> AnnotationTable:
    """Load a split. "fit" and "dev" divide "train", so that settings are chosen without "val"."""
    root, part = datasets_root() / "flickr8k", "val" if split == "val" else "train"
    name = "region_descriptions.json" if boxes else f"captions_{part}.json"
    table = read_annotations(require(root / name, _FLICKR8K))
    ids = _read_split(require(root / "splits.json", _FLICKR8K), part)
    if split in ("fit", "dev"):
        dev = set(np.random.RandomState(0).permutation(len(ids))[:_FLICKR8K_DEV_IMAGES].tolist())
        ids = [image_id for index, image_id in enumerate(ids) if (index in dev) == (split == "dev")]
    sizes = _read_image_data(require(root / "image_data.json", _FLICKR8K))
    images = require(root / "images", _FLICKR8K)
    return replace(_subset(table, ids, sizes), image_root=str(images))


def _load_karpathy(split: str) -> AnnotationTable:
    root = datasets_root() / "coco"
    table = read_annotations(require(root / "dataset_coco.json", _KARPATHY), split)
    require((root / table.file_names[0]).parent, _COCO)
    return replace(table, image_root=str(root))


def _load_coco(part: str) -> AnnotationTable:
    root = datasets_root() / "coco"
    table = read_annotations(require(root / "annotations" / f"captions_{part}.json", _COCO))
    return replace(table, image_root=str(require(root / part, _COCO)))


def _load_visual_genome(version: str, split: str, *, coco_only: bool = False) -> AnnotationTable:
    root = datasets_root() / "visual_genome"
    # Both releases use the same file names. Version 1.2, the usual one, may lie at the top.
    at_top = version == "v1.2" and (
        (root / "region_descriptions.json").exists() or not (root / version).exists()
    )
    folder = root if at_top else root / version
    regions = require(folder / "region_descriptions.json", _VISUAL_GENOME)
    image_data = require(folder / "image_data.json", _VISUAL_GENOME)
    ids = _read_split(require(root / "densecap_splits.json", _SPLITS), split)
    require(root / "VG_100K", _VISUAL_GENOME)
    second = {path.name for path in require(root / "VG_100K_2", _VISUAL_GENOME).iterdir()}

    sizes = _read_image_data(image_data, coco_only=coco_only)
    if coco_only:
        ids = [image_id for image_id in ids if image_id in sizes]
    table = _subset(read_annotations(regions), ids, sizes)
    names = [f"VG_100K{'_2' if name in second else ''}/{name}" for name in table.file_names]
    return replace(table, file_names=names, image_root=str(root))


def _load_grit(split: str) -> AnnotationTable:
    root = datasets_root() / "vg"
    table = read_annotations(require(root / "annotations" / f"{split}.json", _GRIT))
    return replace(table, image_root=str(require(root / "images", _VISUAL_GENOME)))


def _subset(
    table: AnnotationTable, ids: Sequence[ImageId], sizes: dict[ImageId, tuple[int, int]]
) -> AnnotationTable:
    wanted = set(ids)
    table = table.select(
        [row for row, image_id in enumerate(table.image_ids) if image_id in wanted]
    )
    if absent := len(wanted) - len(table):
        logger.warning(
            "%d of the split's %d images are not in the annotations.", absent, len(wanted)
        )
    known = [sizes.get(image_id, (0, 0)) for image_id in table.image_ids]
    return replace(table, sizes=np.array(known, dtype=np.int64).reshape(-1, 2))


def _read_split(path: Path, split: str) -> list[ImageId]:
    ids = parse_each(JsonFile(path).numbered(f'"{split}", id', split), fields.image_id)
    if not ids:
        raise InputError(f'{path} has no list of image ids under "{split}".')
    return ids


def _read_image_data(path: Path, *, coco_only: bool = False) -> dict[ImageId, tuple[int, int]]:
    sizes = {}

    def add(record: Any) -> None:
        image_id = fields.image_id(field(record, "image_id", "id"))
        if not coco_only or record.get("coco_id") is not None:
            sizes[image_id] = fields.image_size(record.get("height"), record.get("width"))

    parse_each(JsonFile(path).numbered("image"), add)
    return sizes

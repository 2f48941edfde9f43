"""Fills the context stores that a config needs, and opens them."""

import hashlib
import json
import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm

from ...data import CaptionMapper, Records, load_dataset
from ...data.context_store import ContextStore, StoreError
from ...data.formats.detections import Detections
from ...data.formats.fields import image_id
from ...data.formats.table import without_regions
from ...errors import InputError
from ...modeling import ObjectExtractor
from ...progress import progress
from ...storage.files import as_file_name, cache_root, datasets_root, digest, require
from ...structures import ObjectContext
from ..distributed import gather_when_done

logger = logging.getLogger(__name__)

_ROWS_A_WRITE = 32


def datasets_with_objects(cfg: CfgNode) -> list[str]:
    """Return the data sets that need objects: all for the encoder, the training sets for DVFH."""
    if cfg.MODEL.OBJECTS.IN_ENCODER:
        return list(dict.fromkeys([*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST]))
    return list(cfg.DATASETS.TRAIN) if cfg.MODEL.DVFH.ENABLED else []


def open_training_stores(cfg: CfgNode, datasets: Mapping[str, Records]) -> list[ContextStore]:
    """Return each training set's store, or none if the config needs no objects."""
    needed = datasets if datasets_with_objects(cfg) else {}
    return [StorePlan(cfg, name, records).open() for name, records in needed.items()]


class StorePlan:
    """Knows where one data set's objects belong, and what they must have been made from."""

    def __init__(self, cfg: CfgNode, name: str, records: Records | None = None) -> None:
        self._cfg = cfg
        self._name = name
        self._options = options = cfg.MODEL.OBJECTS
        if not (options.DETECTIONS or options.DETECTOR):
            raise InputError(
                "Object context and DVFH need objects. "
                "Set MODEL.OBJECTS.DETECTOR or MODEL.OBJECTS.DETECTIONS."
            )
        records = load_dataset(name, cfg.DATASETS.IMAGE_ROOT) if records is None else records
        self._images = without_regions(records)
        self._runs_network = bool(options.CLASSIFIER or not options.DETECTIONS)

        keys = ["MIN_SCORE", "MAX_PER_IMAGE", "CLASS_NAMES"]
        keys += (
            ["DETECTIONS"]
            if options.DETECTIONS
            else ["DETECTOR", "DETECTOR_WEIGHTS", "DETECTOR_SIZE"]
        )
        keys += (
            ["CLASSIFIER", "CLASSIFIER_WEIGHTS", "CLASSIFIER_WIDTH"] if options.CLASSIFIER else []
        )
        settings = {key: options[key] for key in keys}
        if self._runs_network:
            settings["input size"] = [cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST]
        # Other settings get another folder. The same settings on other files make a store stale.
        label = as_file_name(name)
        self.folder = cache_root() / "context" / f"{label}-{digest([name, settings])}"
        self.fingerprint = json.loads(json.dumps(settings | self._contents(keys)))

    def open(self) -> ContextStore:
        """Return the whole and current store. One that only copies a results file is made now."""
        if not self._runs_network and any(comm.all_gather(not self.folder.exists())):
            self.fill()
        store = self._current()
        if missing := store.missing_rows():
            raise StoreError(
                f"The context store {self.folder} is incomplete: "
                f"{len(missing)} of {len(self._images)} images are still to do."
            )
        return store

    def fill(self) -> list[str]:
        """Store what is missing, shared among the processes, and return the unreadable images."""
        try:
            missing = self._current().missing_rows()
        except StoreError:
            missing = None
        if missing == []:
            return []
        extractor = ObjectExtractor.from_config(self._cfg)
        detections = self._read_detections()
        gather_when_done(None)  # every process has looked before any writes
        if missing is None:
            missing = list(range(len(self._images)))
            if comm.is_main_process():
                self._create((detections or extractor.detector).names)
            gather_when_done(None)

        store, mapper = ContextStore(self.folder), CaptionMapper(self._cfg, is_train=False)
        share = missing[comm.get_rank() :: comm.get_world_size()]
        logger.info("%s: this process has %d images to do.", self._name, len(share))
        pending: dict[int, ObjectContext | None] = {}
        failures = []
        show = comm.is_main_process() and self._runs_network
        for row in progress(share, description=self._name, unit="image", show=show):
            record = self._images[row]
            known = detections.of(image_id(record["image_id"])) if detections else None
            if known is not None and not self._runs_network:
                pending[row] = known.best(self._options.MAX_PER_IMAGE, self._options.MIN_SCORE)
                continue
            try:
                # The pixels that the model is given, so that it finds the same objects on the fly.
                mapped = mapper(record | {"objects": known})
            except InputError as error:
                logger.warning("No objects for %s", error)
                failures.append(str(error))
                pending[row] = None
                continue
            _, height, width = mapped["image"].shape
            objects = extractor(mapped["image"], mapped["objects"])
            pending[row] = objects.scaled(mapped["width"] / width, mapped["height"] / height)
            if len(pending) >= _ROWS_A_WRITE:
                store.write(pending)
                pending.clear()
        store.write(pending)
        return [failure for share in gather_when_done(failures) for failure in share]

    def _current(self) -> ContextStore:
        store = ContextStore(self.folder)
        if changed := [k for k, v in self.fingerprint.items() if store.fingerprint.get(k) != v]:
            raise StoreError(f"The context store {self.folder} is stale: {changed[0]} changed.")
        return store

    def _create(self, names: Iterable[str]) -> None:
        ContextStore.create(
            self.folder,
            fingerprint=self.fingerprint,
            names=list(names),
            images=len(self._images),
            max_objects=self._options.MAX_PER_IMAGE,
            feature_width=self._options.CLASSIFIER_WIDTH if self._options.CLASSIFIER else 0,
        )

    def _detections_path(self) -> Path:
        path = self._options.DETECTIONS.replace("{datasets}", str(datasets_root()))
        path = path.replace("{images}", os.path.dirname(self._images[0]["file_name"]))
        return require(Path(path), "MODEL.OBJECTS.DETECTIONS names it.")

    def _read_detections(self) -> Detections | None:
        if not self._options.DETECTIONS:
            return None
        return Detections(
            self._detections_path(),
            {image_id(record["image_id"]) for record in self._images},
            min_score=self._options.MIN_SCORE,
            names=self._options.CLASS_NAMES,
        )

    def _contents(self, keys: Iterable[str]) -> dict[str, str]:
        contents = {}
        for key in keys:
            named = self._detections_path() if key == "DETECTIONS" else self._options[key]
            if isinstance(named, str | Path) and named and os.path.exists(named):
                contents[f"the content of MODEL.OBJECTS.{key}"] = _digest_files(Path(named))
        # Sizes, not dates: a store must survive the copying of a data set.
        images = [
            (str(record["image_id"]), self._runs_network and _size(record["file_name"]))
            for record in self._images
        ]
        return contents | {"the data set's images": digest(images)}


def _size(path: str) -> int:
    return os.path.getsize(path) if os.path.exists(path) else -1


def _digest_files(path: Path) -> str:
    digests = []
    for file in sorted(path.iterdir()) if path.is_dir() else [path]:
        if file.is_file():
            with file.open("rb") as stream:
                digests.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return digest(digests)

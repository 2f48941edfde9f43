"""Finds the regions of many images that fit a phrase."""

import logging
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode

from ...config import STARTER
from ...data import CaptionMapper
from ...data.media.images import ImageError
from ...data.media.sources import find_sources
from ...errors import InputError
from ...modeling import DenseCaptioner, PhraseMemory
from ...modeling.text_tower import TextTower
from ...progress import progress
from ...storage.files import StrPath, cache_root, stamp
from ..checkpoints import load_model, model_config, model_digest
from .phrase_search import PhraseSearch
from .vector_search import VectorSearch

logger = logging.getLogger(__name__)


class RegionIndex:
    """Keeps the regions of images on disk, and searches them by a phrase.

    Several threads may call one index. They take turns.

    Attributes:
        failures: the files that the last `refresh` could not read.
    """

    def __init__(
        self,
        inputs: StrPath | Sequence[StrPath],
        model: StrPath | CfgNode = STARTER,
        *,
        folder: StrPath | None = None,
        device: str | None = None,
        trunk: StrPath | None = None,
    ) -> None:
        """Load the model, and run it on each image that is new or has changed.

        Args:
            inputs: an image or a folder of images, or several of those.
            model, device, trunk: as for `CaptionPredictor`.
            folder: where the index is kept. By default that is in the cache.
        """
        named = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
        self._inputs = [os.fspath(path) for path in named]
        if not self._inputs:
            raise InputError("RegionIndex needs at least one image or folder.")
        cfg = model_config(model, device=device, trunk=trunk)
        captioner = load_model(cfg)
        if not isinstance(captioner, DenseCaptioner):
            raise InputError("This model captions whole images, and search needs regions.")
        self._model = captioner
        self._mapper = CaptionMapper(cfg, is_train=False)
        place = Path(folder or cache_root() / "index", model_digest(cfg, captioner))
        self._store: PhraseSearch | VectorSearch
        if memories := captioner.parts(PhraseMemory):
            tower = TextTower(cfg.MODEL.PHRASE_MEMORY.TEXT_TOWER, cfg.MODEL.DEVICE)
            self._store = VectorSearch(memories[0], tower, place)
        else:
            self._store = PhraseSearch(captioner.roi_heads.caption_head, place)
        self._lock = threading.Lock()
        self.refresh()

    @torch.inference_mode()
    def refresh(self) -> None:
        """Look at the inputs again: index new and changed images, and forget removed ones."""
        paths = [source.path for source in find_sources(self._inputs, videos=False)]
        with self._lock:
            stamps = {path: stamp(path) if os.path.exists(path) else [] for path in paths}
            stale = [path for path in paths if not self._store.is_current(path, stamps[path])]
            self.failures: list[str] = []
            try:
                for path in progress(stale, unit="image", show=len(stale) > 1):
                    self._add(path, stamps[path])
            finally:
                self._store.flush()
            failed = set(self.failures)
            self._images = [path for path in paths if path not in failed]

    @torch.inference_mode()
    def search(
        self, query: str, top_k: int = 10, *, threshold: float | None = None
    ) -> list[dict[str, Any]]:
        """Return the best regions as {"file_name", "bbox", "score", "caption"}, the best first.

        Args:
            threshold: the lowest score to return. docs/search.md says what a score means.
        """
        if top_k < 1:
            raise InputError("top_k must be at least 1.")
        with self._lock:
            hits = self._store.best(query, self._images, top_k)
        return [hit._asdict() for hit in hits if threshold is None or hit.score >= threshold]

    def _add(self, path: str, file_stamp: list[int]) -> None:
        try:
            mapped = self._mapper({"file_name": path})
        except ImageError as error:
            logger.warning("Skipped %s", error)
            self.failures.append(path)
        else:
            self._store.add(path, file_stamp, self._model.index(mapped))

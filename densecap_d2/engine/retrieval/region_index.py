"""Finds the regions of many images that fit a phrase, or that look like an example."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from itertools import dropwhile, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...choices import DEFAULT_MODEL
from ...data.media.ahead import read_ahead
from ...data.media.images import ImageError, read_with
from ...data.media.sources import find_paths
from ...errors import InputError, WeightsError
from ...progress import progress
from ...storage.files import StrPath, cache_root
from .index_folder import explain_new_model
from .model_summary import SummaryCache
from .query_encoder import QueryEncoder
from .records import Hit, ImageKey
from .vector_search import VectorSearch

if TYPE_CHECKING:
    from detectron2.config import CfgNode
    from numpy.typing import ArrayLike

    from ..inference.inputs import AnyImage
    from ..inference.predictor import CaptionPredictor
    from .phrase_search import PhraseSearch
    from .region_encoder import RegionEncoder

logger = logging.getLogger(__name__)


class RegionIndex:
    """Keeps the regions of images on disk, and searches them by a phrase or by an example.

    Several threads may call one index. A search during a refresh sees the images indexed so far.

    Attributes:
        failures: the files that the last refresh could not read.
    """

    def __init__(
        self,
        inputs: StrPath | Sequence[StrPath],
        model: StrPath | CfgNode | CaptionPredictor = DEFAULT_MODEL,
        *,
        folder: StrPath | None = None,
        device: str | None = None,
        trunk: StrPath | None = None,
        refresh: bool = True,
    ) -> None:
        """Open the index, and run the model on each image that is new or has changed.

        Args:
            inputs: an image or a folder of images, or several of those.
            model, device, trunk: as for `CaptionPredictor`; or a predictor, whose model is shared.
            folder: where the index is kept. By default that is in the cache.
            refresh: false to look at no image yet. Nothing is found until a refresh.
        """
        named = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
        self._inputs = [os.fspath(path) for path in named]
        if not self._inputs:
            raise InputError("RegionIndex needs at least one image or folder.")
        self._model_arguments = model, device, trunk
        self._summaries = SummaryCache(model, device, trunk)
        self._loaded: RegionEncoder | None = None
        self._digest = ""
        self._lock, self._loading, self._refreshing = (threading.Lock() for _ in range(3))
        self._images: dict[ImageKey, str] = {}
        self.failures: list[str] = []

        if not (summary := self._summaries.read()) and (summary := self._encoder().summary()):
            self._summaries.write(summary)
        self._digest = summary.digest if summary else self._encoder().digest
        self._folder = Path(folder or cache_root() / "index", self._digest)
        self._queries = summary and QueryEncoder(summary.tower)
        self._store: PhraseSearch | VectorSearch
        if summary and self._queries:
            self._store = VectorSearch(summary.space, self._queries, self._folder)
        else:
            from .phrase_search import PhraseSearch

            self._store = PhraseSearch(self._encoder().model.roi_heads.caption_head, self._folder)
        if refresh:
            self.refresh()

    def refresh(self) -> None:
        """Look at the inputs again: index new and changed images, and forget removed ones."""
        for _ in self.refresh_in_steps(find_paths(self._inputs, videos=False), in_batches=True):
            pass

    def refresh_in_steps(self, paths: Iterable[str], *, in_batches: bool = False) -> Generator[int]:
        """Make `paths` the images of the index, one image or one batch at each step.

        It yields the number of images that are left. Closing it stores what has been done.
        """
        with self._refreshing:
            wanted = {ImageKey.of(path): path for path in paths}
            with self._lock:
                self._images = {key: path for key, path in wanted.items() if self._store.has(key)}
            self.failures = []
            stale = [key for key in wanted if key not in self._images]
            # Files that stay unreadable must not make each search load the model.
            if not (stale := list(dropwhile(lambda key: self._is_unreadable(wanted[key]), stale))):
                return self._flush()
            explain_new_model(self._folder, stale)
            encoder = self._encoder()
            size = encoder.batch_size if in_batches else 1
            keys = progress(stale, unit="image", show=len(stale) > 1)
            images = read_ahead(lambda key: encoder.read(wanted[key]), keys)
            try:
                for left in range(len(stale), 0, -size):
                    yield left
                    self._add(encoder, islice(images, size), wanted)
            finally:
                self._flush()

    def warm_up(self) -> None:
        """Load the text tower now, so that the first query is as quick as the others."""
        if self._queries:
            self._queries.load()

    def search(
        self, query: str, top_k: int = 10, *, threshold: float | None = None
    ) -> list[dict[str, Any]]:
        """Return the best regions as {"file_name", "bbox", "score", "caption"}, the best first.

        Args:
            threshold: the lowest score to return. docs/search.md says what a score means.
        """
        return self._hits(self._store.best, query, top_k, threshold)

    def similar(
        self,
        image: AnyImage,
        box: ArrayLike | None = None,
        top_k: int = 10,
        *,
        threshold: float | None = None,
    ) -> list[dict[str, Any]]:
        """Return the regions that look most like an image or a box in it, as `search` does.

        Args:
            image: whatever `CaptionPredictor` takes. It need not be in the index.
            box: x, y, width and height in its pixels.
            threshold: the lowest score to return. A score is a cosine, and 1 means the same.
        """
        example = self._encoder().example(image, box)
        return self._hits(self._store.most_alike, example, top_k, threshold)

    def _hits(
        self, find: Callable[..., list[Hit]], query: object, top_k: int, threshold: float | None
    ) -> list[dict[str, Any]]:
        if top_k < 1:
            raise InputError("top_k must be at least 1.")
        with self._lock:
            hits = find(query, self._images, top_k)
        return [hit._asdict() for hit in hits if threshold is None or hit.score >= threshold]

    def _add(
        self,
        encoder: RegionEncoder,
        images: Iterable[tuple[ImageKey, Callable[[], dict[str, Any]]]],
        paths: dict[ImageKey, str],
    ) -> None:
        inputs = {}
        for key, result in images:
            try:
                inputs[key] = result()
            except ImageError as error:
                self._skip(paths[key], error)
        entries = encoder.regions(list(inputs.values()))
        with self._lock:
            for key, entry in zip(inputs, entries, strict=True):
                self._store.add(key, entry)
                self._images[key] = paths[key]

    def _is_unreadable(self, path: str) -> bool:
        try:
            read_with(path, lambda image: image.thumbnail((1, 1)))  # A JPEG is decoded reduced.
        except ImageError as error:
            self._skip(path, error)
            return True
        return False

    def _skip(self, path: str, error: ImageError) -> None:
        logger.warning("Skipped %s", error)
        self.failures.append(path)

    def _flush(self) -> None:
        with self._lock:
            self._store.flush()

    def _encoder(self) -> RegionEncoder:
        """Return the model, which is loaded only when an image has to be looked at."""
        from .region_encoder import RegionEncoder

        with self._loading:
            self._loaded = self._loaded or RegionEncoder(*self._model_arguments)
        if self._digest not in ("", self._loaded.digest):
            if summary := self._loaded.summary():
                self._summaries.write(summary)
            raise WeightsError("The model has changed since the index was opened. Open it again.")
        return self._loaded

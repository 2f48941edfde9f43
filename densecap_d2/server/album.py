"""Keeps the served photographs indexed, and knows which files may be shown."""

import asyncio
import logging
import os
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

from fastapi import HTTPException, Request

from ..data.media.sources import find_paths
from ..engine.retrieval.records import ImageKey
from ..engine.retrieval.region_index import RegionIndex
from ..errors import DenseCapError
from ..storage.files import digest
from .schemas import AlbumState
from .worker import Worker

logger = logging.getLogger(__name__)


class Album:
    """Indexes in the background, and gives each photograph an id, so that no request has a path."""

    def __init__(self, inputs: Sequence[str], index: RegionIndex) -> None:
        """Look at the inputs, and open what `index` has stored of them."""
        self.index = index
        self._inputs = inputs
        self._ids: dict[str, str] = {}
        self._keys: dict[str, ImageKey] = {}
        self._left = 0
        self._error: str | None = None
        self._task: asyncio.Task[None] | None = None
        self._steps: Generator[int] | None = None
        self._look()
        index.warm_up()

    @property
    def state(self) -> AlbumState:
        """Return how far the indexing is."""
        return AlbumState(
            photographs=len(self._keys),
            left=self._left,
            unreadable=len(self.index.failures),
            error=self._error,
        )

    def path_of(self, photograph: str) -> str:
        """Return the file of an id, if it is still the file that was indexed."""
        key = self._keys.get(photograph)
        if key is None or key != ImageKey.of(key.path):
            raise HTTPException(404, "The album has no such photograph, or its file has changed.")
        return key.path

    def with_ids(self, hits: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Return the index's hits, each with its photograph's id."""
        ids = self._ids
        return [hit | {"id": ids[hit["file_name"]]} for hit in hits if hit["file_name"] in ids]

    def start(self, worker: Worker) -> None:
        """Index what is left. Each photograph is a job of its own, so requests get their turns."""
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._index(worker))

    async def refresh(self, request: Request, worker: Worker) -> None:
        """Look for new, changed and removed photographs, and start to index them."""
        await worker.answer(request, self._look)
        self.start(worker)

    async def stop(self, worker: Worker) -> None:
        """Stop after the present photograph, and store what has been indexed."""
        if self._task:
            self._task.cancel()
        await worker.run(self._close)

    def _look(self) -> None:
        keys = {path: ImageKey.of(path) for path in _photographs_inside(self._inputs)}
        self._close()
        self._ids = {path: digest(key) for path, key in keys.items()}
        self._keys = {self._ids[path]: key for path, key in keys.items()}
        self._steps, self._error = self.index.refresh_in_steps(keys), None
        self._step()

    def _step(self) -> None:
        self._left = next(self._steps, 0) if self._steps else 0

    def _close(self) -> None:
        if self._steps:
            self._steps.close()

    async def _index(self, worker: Worker) -> None:
        try:
            while self._left:
                await worker.run(self._step)
        except Exception as error:  # The server goes on, and /health tells of it.
            self._error = str(error)
            is_a_bug = not isinstance(error, DenseCapError)
            logger.error("Indexing has stopped: %s", error, exc_info=is_a_bug)


def _photographs_inside(inputs: Sequence[str]) -> list[str]:
    """Return the inputs' photographs, less the links in them that lead out of all the inputs."""
    named = {os.path.realpath(name) for name in (*inputs, *map(os.path.expanduser, inputs))}
    paths = find_paths(inputs, videos=False)
    outside = {path for path in paths if _leads_outside(path, named)}
    if outside:
        logger.warning(
            "Passed over %d link(s) that lead out of the given folders, such as %s. "
            "Name a link as an input to have it served.",
            len(outside),
            min(outside),
        )
    return [path for path in paths if path not in outside]


def _leads_outside(path: str, named: set[str]) -> bool:
    if not os.path.islink(path):  # The search for photographs enters no linked folder.
        return False
    target = Path(os.path.realpath(path))
    return named.isdisjoint(map(str, (target, *target.parents)))

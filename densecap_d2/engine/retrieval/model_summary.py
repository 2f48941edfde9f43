"""Caches what a search needs of a model, so that the model is loaded only to look at an image."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...choices import model_path
from ...errors import OutputError
from ...storage.files import StrPath, cache_root, digest, stamp
from .index_file import read_index_file, write_index_file
from .query_encoder import TOWER_FILES
from .vector_search import VectorSpace

_MODEL_FILES = ("config.yaml", "model.safetensors", "model_final.pth")


class ModelSummary(NamedTuple):
    """Holds the digest, the space and the text tower's folder of a model with a phrase memory."""

    digest: str
    space: VectorSpace
    tower: Path


class SummaryCache:
    """Keeps the summary of a named model for as long as none of its files changes."""

    def __init__(self, model: object, device: str | None, trunk: StrPath | None) -> None:
        """Take `RegionIndex`'s arguments. Only a model that is named by a path is kept."""
        files = _files_of(model)
        places = [os.path.abspath(path) for path in (*files, *([trunk] if trunk else []))]
        name = f"{digest([places, device])}.safetensors"
        self._path = cache_root() / "model_summaries" / name if files else None
        self._stamps = _stamps([*files, Path(__file__)])  # A new release may summarise otherwise.

    def read(self) -> ModelSummary | None:
        """Return the summary, if there is one and it is current."""
        if not (self._path and (stored := read_index_file(self._path, 1))):
            return None
        arrays, about = stored
        if about["stamps"] != self._with_tower(Path(about["tower"])):
            return None
        return ModelSummary(about["digest"], VectorSpace(**arrays), Path(about["tower"]))

    def write(self, summary: ModelSummary) -> None:
        """Keep a summary, if the cache can be written to."""
        about = {"digest": summary.digest, "tower": str(summary.tower)}
        if self._path:
            with suppress(OutputError):
                stamps = self._with_tower(summary.tower)
                write_index_file(self._path, 1, summary.space._asdict(), stamps=stamps, **about)

    def _with_tower(self, tower: Path) -> list[list[int]]:
        return self._stamps + _stamps([tower / name for name in TOWER_FILES])


def _files_of(model: object) -> list[Path]:
    """Return every file that `get_config` may read for a stored model, or none for a config."""
    if not isinstance(model, str | os.PathLike):
        return []
    path = model_path(model)
    if path.suffix in (".pth", ".safetensors"):
        return [path, path.with_name("config.yaml")]
    return [path / name for name in _MODEL_FILES] if path.is_dir() else []


def _stamps(paths: list[Path]) -> list[list[int]]:
    return [stamp(path) if os.path.exists(path) else [] for path in paths]

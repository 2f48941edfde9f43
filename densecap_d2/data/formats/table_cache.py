"""A large annotation file is parsed once. From then on its table is mapped from the cache."""

import json
import logging
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...errors import OutputError
from ...storage.files import cache_root, digest, stamp, write_atomically
from .table import PHRASE_ARRAYS, AnnotationTable, Origin, map_arrays

logger = logging.getLogger(__name__)

_MIN_BYTES = 16 * 2**20
_VERSION = 4  # Count it up when a reader's result, the layout or the tokenizer changes.


def cached_table(
    path: Path, variant: object, read: Callable[[], AnnotationTable]
) -> AnnotationTable:
    """Return the file's table from the cache, or else from `read`.

    Args:
        variant: whatever besides the file decides what `read` returns.
    """
    if not path.is_file() or path.stat().st_size < _MIN_BYTES:
        return read()
    of_file = cache_root() / "tables" / digest([str(path.resolve()), variant])
    folder = of_file / digest([_VERSION, stamp(path)])
    with suppress(EOFError, KeyError, OSError, TypeError, ValueError):
        table = _load(folder)
        if all(stamp(other) == known for other, known in table.origin.companions.items()):
            return table
    logger.info("Reading %s. It will open quickly from now on.", path)
    table = read()
    try:
        _save(table, folder)
    except OutputError as error:
        logger.warning("The table is not cached: %s", error)
        return table
    for outdated in set(of_file.iterdir()) - {folder}:
        shutil.rmtree(outdated, ignore_errors=True)
    return _load(folder)


def _save(table: AnnotationTable, folder: Path) -> None:
    for name in (*PHRASE_ARRAYS, "sizes", "spans"):
        with write_atomically(folder / f"{name}.npy") as stream:
            np.save(stream, getattr(table, name))
    # This file comes last, as the sign that the others are there.
    with write_atomically(folder / "images.json") as stream:
        images = [table.image_ids, table.file_names, table.splits, table.origin]
        stream.write(json.dumps(images).encode())


def _load(folder: Path) -> AnnotationTable:
    image_ids, file_names, splits, origin = json.loads((folder / "images.json").read_bytes())
    sizes, spans = (np.load(folder / f"{name}.npy") for name in ("sizes", "spans"))
    arrays = map_arrays(folder)
    return AnnotationTable(
        image_ids, file_names, splits, sizes, spans, **arrays, origin=Origin(*origin), folder=folder
    )

"""Says where files live, and writes them without leaving any half done."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from ..errors import MissingFileError, OutputError

StrPath = str | os.PathLike[str]


def datasets_root() -> Path:
    """Return the folder of downloaded data sets, which is only ever read."""
    return Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser()


def cache_root() -> Path:
    """Return the folder of what can be made again: scenes, tables, features, objects, indexes."""
    if chosen := os.environ.get("DENSECAP_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "densecap_d2"


def require(path: Path, cure: str) -> Path:
    """Return `path` if it exists; otherwise say where it was expected and what to do."""
    if not path.exists():
        raise MissingFileError(f"{path.absolute()} does not exist. {cure}")
    return path


def as_file_name(name: str) -> str:
    """Return a data set's name, which may be a path, as one part of a path."""
    return re.sub(r"[^\w.-]", "_", name)[-80:].lstrip("._") or "data"


def digest(value: Any) -> str:
    """Return a short name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def stamp(path: StrPath) -> list[int]:
    """Return numbers that change with the file, even if its size and date are kept."""
    status = os.stat(path)
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


@contextmanager
def write_atomically(path: Path, *, sync: bool = True) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is whole.

    Args:
        sync: wait for the disk, so that the file also survives a power cut.
    """
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as stream:
            yield stream
            if sync:
                stream.flush()
                os.fsync(stream.fileno())
        partial.replace(path)
    except (OSError, RuntimeError) as error:
        # `torch.save` turns a failed write into a RuntimeError about its position in the file.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise OutputError(f"{path} cannot be written: {cause.strerror or cause}.") from None
    finally:
        with suppress(OSError):
            partial.unlink()

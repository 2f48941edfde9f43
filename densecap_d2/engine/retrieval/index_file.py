"""Reads and writes the files of an index, which are safetensors files with a checksum.

They are written without waiting for the disk, so a power cut can leave blocks of zeros in them.
"""

import json
import logging
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from ...errors import LaterFormatError
from ...storage.files import write_atomically
from ...storage.versions import require_known_format

logger = logging.getLogger(__name__)

Arrays = Mapping[str, NDArray[Any]]

DAMAGE = (KeyError, SafetensorError, TypeError, ValueError)
_ZEROED_BLOCK = bytes(64)


class IndexFile(NamedTuple):
    """Holds a file's arrays, and its metadata with each value decoded from JSON."""

    arrays: Arrays
    about: dict[str, Any]


def write_index_file(path: Path, version: int, arrays: Arrays, **about: Any) -> None:
    """Write arrays, and values that JSON can hold."""
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    about["format"] = version
    about["checksum"] = _checksum(arrays, about)
    metadata = {name: json.dumps(value) for name, value in about.items()}
    with write_atomically(path, sync=False) as stream:
        stream.write(safetensors.numpy.save(arrays, metadata))


def read_index_file(path: Path, newest: int, *, arrays: bool = True) -> IndexFile | None:
    """Return a file's content, or None if it is missing or damaged. A damaged file is deleted.

    Args:
        newest: the latest version of the format.
        arrays: false to read the metadata alone, which is then not checked.
    """
    try:
        with safe_open(path, "np") as opened:
            about = decode_metadata(opened.metadata())
            require_known_format(path, about["format"], newest)
            if not arrays:
                return IndexFile({}, about)
            stored = {name: opened.get_tensor(name) for name in opened.offset_keys()}
        if about["format"] < newest and "checksum" not in about:
            _require_no_zeroed_block(stored)
        elif about.pop("checksum") != _checksum(stored, about):
            raise ValueError("The checksum differs.")
        return IndexFile(stored, about)
    except LaterFormatError:
        raise
    except OSError:
        return None
    except DAMAGE:
        logger.warning("%s is damaged, so what it held is computed again.", path)
        with suppress(OSError):
            path.unlink()
        return None


def decode_metadata(metadata: Mapping[str, str] | None) -> dict[str, Any]:
    """Return the values in a file's metadata."""
    return {name: json.loads(value) for name, value in (metadata or {}).items()}


def _checksum(arrays: Arrays, about: Mapping[str, Any]) -> int:
    layout = {name: [array.dtype.str, array.shape] for name, array in arrays.items()}
    checksum = zlib.crc32(json.dumps([about, layout], sort_keys=True).encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, checksum)
    return checksum


def _require_no_zeroed_block(arrays: Arrays) -> None:
    """Check a file from before the checksums, by zeros where no release wrote any."""
    positive = [arrays[name] for name in ("scores", "scales") if name in arrays]
    dense = [arrays[name] for name in ("boxes", "tokens", "vectors", "baselines") if name in arrays]
    if (
        not all((array > 0).all() for array in positive)
        or any(_ZEROED_BLOCK in array.tobytes() for array in dense)
        or not (arrays["boxes"][:, 2:] > 0).all()
        or ("image" in arrays and (np.diff(arrays["image"]) < 0).any())
        or ("vectors" in arrays and not arrays["captions"].all())
    ):
        raise ValueError("A block is zeroed.")

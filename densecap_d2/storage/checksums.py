"""Tells a whole file from one that a power cut or a failing disk has left with wrong blocks."""

import hashlib
import zipfile
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from .files import write_atomically


def file_checksum(path: Path) -> str:
    """Return a file's SHA-256."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def tensors_checksum(tensors: Mapping[str, Tensor]) -> str:
    """Return the CRC-32 of the tensors' names and values, for a safetensors file's metadata."""
    checksum = 0
    for name in sorted(tensors):
        values = tensors[name].detach().cpu().reshape(-1).view(torch.uint8).numpy()
        checksum = zlib.crc32(values.data, zlib.crc32(name.encode(), checksum))
    return f"{checksum:08x}"


def cached_tensors(path: Path, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
    """Return the tensors that are kept in a file. If it is missing or damaged, compute them."""
    with (
        suppress(FileNotFoundError, safetensors.SafetensorError),
        safetensors.safe_open(path, "pt") as opened,
    ):
        names, about = opened.keys(), opened.metadata() or {}
        stored = {name: opened.get_tensor(name) for name in names}
        if about.get("crc32") == tensors_checksum(stored):
            return stored
    tensors = compute()
    with write_atomically(path, sync=False) as stream:
        stream.write(safetensors.torch.save(tensors, {"crc32": tensors_checksum(tensors)}))
    return tensors


def is_whole_checkpoint(path: Path) -> bool:
    """Test the checksums of a checkpoint's zip file, which `torch.load` does not look at."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (EOFError, NotImplementedError, OSError, ValueError, zipfile.BadZipFile):
        return False

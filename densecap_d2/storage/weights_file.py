"""Reads and writes the tensors of a stored model. docs/formats.md describes them."""

import hashlib
import tempfile
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import IO

import safetensors.torch
import torch
from torch import Tensor

from ..errors import OutputError, WeightsError
from .checksums import is_whole_checkpoint, tensors_checksum
from .files import cache_root, digest, stamp, write_atomically
from .versions import EXPORT_FORMAT, require_known_format

Weights = dict[str, Tensor]

RECORD_KEY = "weight_check.record"


def write_weights(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Write an exported model's `model.safetensors`."""
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    about = {"densecap_d2_format": str(EXPORT_FORMAT), "crc32": tensors_checksum(plain)}
    with write_atomically(path) as stream:
        stream.write(safetensors.torch.save(plain, about))


def read_weights(path: Path) -> Weights:
    """Return an exported model's tensors."""
    try:
        with safetensors.safe_open(path, "pt") as opened:
            about = opened.metadata() or {}
        version = int(about.get("densecap_d2_format", 0))
        tensors = safetensors.torch.load_file(path)
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        raise WeightsError(f"{path} is damaged or not a safetensors file: {error}") from None
    require_known_format(path, version, EXPORT_FORMAT)
    if "crc32" in about and about["crc32"] != tensors_checksum(tensors):
        raise WeightsError(f"{path} is damaged: its checksum is wrong. Copy or export it again.")
    return tensors


def as_checkpoint(path: Path, upgrade: Callable[[Weights], Weights], variant: str) -> Path:
    """Return a `.pth` copy of an exported model, which the cache keeps while it is whole.

    detectron2's checkpointer reads no safetensors, so `DefaultPredictor` needs this copy.

    Args:
        upgrade: is applied to the tensors first.
        variant: names whatever else decides the result of `upgrade`.
    """
    folder = cache_root() / "exported" / digest(str(path.resolve()))
    copy = folder / f"{digest([stamp(path), variant])}.pth"
    if is_whole_checkpoint(copy):
        return copy
    checkpoint = {"model": upgrade(read_weights(path))}
    try:
        with write_atomically(copy) as stream:
            torch.save(checkpoint, stream)
    except OutputError:  # A service often has no home to write to.
        scratch = _temporary_file(copy)
        if not scratch.tell():
            torch.save(checkpoint, scratch)
        return Path(scratch.name)
    for outdated in set(folder.glob("*.pth")) - {copy}:
        outdated.unlink(missing_ok=True)
    return copy


@cache
def _temporary_file(in_place_of: Path) -> IO[bytes]:
    """Return a file that stays open, and so exists, for as long as the process does."""
    return tempfile.NamedTemporaryFile(suffix=".pth")


def text_to_tensor(text: str, size: int = 0) -> Tensor:
    """Return UTF-8 bytes, padded to `size`. `DefaultPredictor` loads nothing but tensors."""
    return torch.frombuffer(bytearray(text.encode().ljust(size, b"\0")), dtype=torch.uint8)


def tensor_to_text(encoded: Tensor) -> str:
    """Return the text that `text_to_tensor` has encoded."""
    return encoded.cpu().numpy().tobytes().rstrip(b"\0").decode()


def digest_tensors(text: str, tensors: Iterable[Tensor]) -> str:
    """Return a short name that changes with `text` and with any value in the tensors."""
    hashed = hashlib.sha256(text.encode())
    for tensor in tensors:
        hashed.update(tensor.detach().cpu().contiguous().numpy().data)
    return hashed.hexdigest()[:32]

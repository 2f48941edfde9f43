"""An exported model's `model.safetensors`. docs/formats.md describes it."""

import atexit
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from ..errors import OutputError, WeightsError
from .files import cache_root, digest, stamp, write_atomically
from .versions import EXPORT_FORMAT, require_known_format


def write_weights(path: Path, tensors: Mapping[str, Tensor]) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with write_atomically(path) as stream:
        stream.write(safetensors.torch.save(plain, {"densecap_d2_format": str(EXPORT_FORMAT)}))


def read_weights(path: Path) -> dict[str, Tensor]:
    """Return an exported model's tensors."""
    try:
        with safetensors.safe_open(path, "pt") as opened:
            version = int((opened.metadata() or {}).get("densecap_d2_format", 0))
        tensors = safetensors.torch.load_file(path)
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        raise WeightsError(f"{path} is damaged or not a safetensors file: {error}") from None
    require_known_format(path, version, EXPORT_FORMAT)
    return tensors


def as_checkpoint(path: Path) -> Path:
    """A copy in the cache that `DefaultPredictor` can load, which reads no safetensors."""
    folder = cache_root() / "exported" / digest(str(path.resolve()))
    copy = folder / f"{digest(stamp(path))}.pth"
    if os.path.exists(copy):
        return copy
    checkpoint = {"model": read_weights(path)}
    try:
        with write_atomically(copy) as stream:
            torch.save(checkpoint, stream)
        for outdated in set(folder.glob("*.pth")) - {copy}:
            outdated.unlink(missing_ok=True)
    except OutputError:  # a service often has no home to write to
        with tempfile.NamedTemporaryFile(suffix=".pth", delete=False) as scratch:
            torch.save(checkpoint, scratch)
        copy = Path(scratch.name)
        atexit.register(copy.unlink, missing_ok=True)
    return copy

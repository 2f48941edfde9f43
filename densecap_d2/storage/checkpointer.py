"""Reads the kinds of weights that detectron2 does, without letting a file run code."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.checkpoint import DetectionCheckpointer

from ..errors import WeightsError
from .checksums import is_whole_checkpoint
from .weights_file import RECORD_KEY, read_weights

# A pickle of weights needs only these. NumPy 1 called the module "numpy.core".
_PLAIN_DATA = {
    "_codecs.encode",
    "collections.OrderedDict",
    "numpy.dtype",
    "numpy._core.multiarray.scalar",
    "numpy._core.numeric._frombuffer",
    "torch._utils._rebuild_tensor_v2",
}
# These take the place of functions that would trust their arguments.
_STAND_INS = {
    "numpy.ndarray": None,  # It is only ever an argument of the next.
    "numpy._core.multiarray._reconstruct": lambda *_: np.empty(0),
    "torch.storage._load_from_bytes": lambda b: torch.load(io.BytesIO(b), "cpu", weights_only=True),
}


class SafeCheckpointer(DetectionCheckpointer):
    """Loads `.pth`, `.pyth`, `.pkl` and `.safetensors` files that hold only plain data."""

    def _load_file(self, filename: str) -> dict[str, Any]:
        try:
            if filename.endswith(".safetensors"):
                return {"model": read_weights(Path(filename))}
            if filename.endswith(".pkl"):
                return _read_pickle(filename)
            # Whatever PyTorch's default is, a checkpoint must not be able to run code.
            loaded = torch.load(filename, "cpu", weights_only=True)
            if RECORD_KEY not in loaded.get("model", ()):
                return dict(super()._load_file(filename))
            if zipfile.is_zipfile(filename) and not is_whole_checkpoint(Path(filename)):
                raise ValueError("its checksums are wrong.")
            return dict(loaded)
        except WeightsError:
            raise
        except Exception as error:  # A damaged pickle can raise nearly anything.
            cause = str(error).partition("\n")[0]
            raise WeightsError(f"{filename} is damaged or not a checkpoint: {cause}") from None


def _read_pickle(filename: str) -> dict[str, Any]:
    """Return the weights of detectron2's model zoo, or Caffe2's, as its checkpointer takes them."""
    with open(filename, "rb") as stream:
        data = _PlainUnpickler(stream, encoding="latin1").load()
    if "model" in data and "__author__" in data:
        return dict(data)
    blobs = data.get("blobs", data)
    model = {name: value for name, value in blobs.items() if not name.endswith("_momentum")}
    return {"model": model, "__author__": "Caffe2", "matching_heuristics": True}


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        wanted = f"{module}.{name}".replace("numpy.core.", "numpy._core.")
        if wanted in _STAND_INS:
            return _STAND_INS[wanted]
        if wanted not in _PLAIN_DATA:
            raise pickle.UnpicklingError(f"it asks to run {wanted}, and weights may run no code.")
        return super().find_class(module, name)

"""Names the values that flags and functions choose from, for use before PyTorch is loaded."""

import os
from pathlib import Path


class _Unnamed(str):
    """Tells the default model from the same name given by a user, who may mean a folder."""


STARTER, GENERAL = "starter", "general"
DEFAULT_MODEL = _Unnamed(GENERAL)
PRECISIONS = ("float32", "int8", "bfloat16")
ONNX_PRECISIONS = ("float32", "int8")
RUNTIMES = ("torch", "onnx")
PROTOCOLS = ("standard", "lua", "published")


def model_path(name: str | os.PathLike[str]) -> Path:
    """Return the folder of a model in the package, or else the path that `name` is."""
    # "general" came after the first release, in which it could only mean a user's own model.
    is_general = name == GENERAL and not Path(name, "config.yaml").exists()
    is_shipped = name == STARTER or isinstance(name, _Unnamed) or is_general
    return Path(__file__).parent / name if is_shipped else Path(name)

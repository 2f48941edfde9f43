"""Keeps exported models in the cache, since exporting takes far longer than loading."""

import hashlib
import json
import logging
from contextlib import suppress
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils.file_io import PathManager

from ....config import leaves
from ....errors import OutputError
from ....storage.checksums import file_checksum
from ....storage.files import cache_root, digest, write_atomically
from ...checkpoints import load_model
from .runtime import OnnxCaptioner, OnnxError

logger = logging.getLogger(__name__)

_PACKAGE = Path(__file__).parents[3]


def export_digest(cfg: CfgNode, precision: str) -> str:
    """Return a name that changes with the weights, the settings and the code that is exported."""
    files = sorted(_PACKAGE.rglob("*.py"))
    if cfg.MODEL.WEIGHTS:
        files.append(Path(PathManager.get_local_path(cfg.MODEL.WEIGHTS)))
    # Loading the model reports missing weights.
    contents = [file_checksum(path) for path in files if path.is_file()]
    settings = dict(pair for top in ("MODEL", "INPUT", "TEST") for pair in leaves(cfg, top))
    del settings["MODEL.WEIGHTS"]
    return digest([contents, json.dumps(settings, sort_keys=True), precision])


def cached_captioner(cfg: CfgNode, precision: str, name: str) -> OnnxCaptioner:
    """Open the export whose `export_digest` is `name`, or make it if it is missing or damaged."""
    path = cache_root() / "onnx" / f"{name}.onnx"
    checksum = path.with_suffix(".sha256")
    with suppress(OSError, OnnxError):
        if checksum.read_bytes() == file_checksum(path).encode():
            return OnnxCaptioner(path)
    logger.warning("Exporting the model to ONNX. This is done once, and kept in %s.", path.parent)
    from .export import to_onnx  # Only exporting needs the slow import of the quantiser.

    exported = to_onnx(load_model(cfg), cfg, precision)
    try:
        with write_atomically(path) as stream:
            stream.write(exported)
        with write_atomically(checksum) as stream:
            stream.write(hashlib.sha256(exported).hexdigest().encode())
    except OutputError as error:
        logger.warning("%s", error)
    return OnnxCaptioner(exported)

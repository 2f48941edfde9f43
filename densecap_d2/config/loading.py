"""Finds the config of a file, of a packaged name, or of a stored model."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import yaml
from detectron2.config import CfgNode
from detectron2.utils.file_io import PathManager

from ..choices import GENERAL, STARTER, model_path
from ..errors import IMPORT_CURE, InputError, MissingFileError
from ..storage.files import StrPath, digest, require
from ..storage.weights_file import as_checkpoint
from .defaults import default_config, first_default_config, leaves
from .settings import complete_record, weight_settings

logger = logging.getLogger(__name__)

_PACKAGE = Path(__file__).parent.parent
_YACS_ERRORS = AssertionError, AttributeError, OSError, TypeError, ValueError, yaml.YAMLError
_OWN_KEYS: list[Callable[[CfgNode], None]] = []


def register_config_keys(add_keys: Callable[[CfgNode], None]) -> Callable[[CfgNode], None]:
    """Decorate a function that adds your own keys to a `cfg`, and `get_config` will call it."""
    _OWN_KEYS.append(add_keys)
    return add_keys


def get_config(name: StrPath) -> CfgNode:
    """Return a `cfg` that is ready to use, on the best device present.

    For an exported or shipped model, `MODEL.WEIGHTS` names a copy of its weights that this writes
    into the cache once, because `DefaultPredictor` reads no safetensors.

    Args:
        name: a config file; a packaged config such as "flickr8k/etdc.yaml"; or a model, whose
            weights become `MODEL.WEIGHTS`: an export, a run's folder, a checkpoint in it, or
            "starter" or "general" for one in the package. A folder of that name is "./starter".
            A config file may also give one of these two names as its `MODEL.WEIGHTS`.
    """
    path = model_path(name)
    if path.is_dir() or path.suffix in (".pth", ".safetensors"):
        cfg = _model_config(path)
    else:
        cfg = _read(path if path.exists() else _packaged(path), stored=_belongs_to_weights(path))
        if cfg.MODEL.WEIGHTS in (STARTER, GENERAL):
            cfg.MODEL.WEIGHTS = get_config(cfg.MODEL.WEIGHTS).MODEL.WEIGHTS
    cfg.MODEL.DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
    # detectron2's own trainer refuses mixed precision without CUDA.
    cfg.SOLVER.AMP.ENABLED &= torch.cuda.is_available()
    return cfg


def _belongs_to_weights(path: Path) -> bool:
    """Tell the config that a run or an export has written from one that a person has."""
    weights = [*path.parent.glob("model_*.pth"), *path.parent.glob("model.safetensors")]
    return path.name == "config.yaml" and bool(weights)


def _model_config(path: Path) -> CfgNode:
    cure = "A model's folder holds config.yaml, and model.safetensors or model_final.pth."
    folder = path if path.is_dir() else path.parent
    if path.is_dir():
        path /= "model.safetensors" if (path / "model.safetensors").exists() else "model_final.pth"
    require(path, cure)
    cfg = _read(require(folder / "config.yaml", cure), stored=True)
    cfg.MODEL.WEIGHTS = str(path)
    if path.suffix == ".safetensors":
        settings = weight_settings(cfg)
        upgrade = partial(complete_record, settings=settings)
        cfg.MODEL.WEIGHTS = str(as_checkpoint(path, upgrade, digest(settings)))
        for key, value in cfg.MODEL.OBJECTS.items():
            if isinstance(value, str) and value.startswith("./"):
                cfg.MODEL.OBJECTS[key] = str(folder.absolute() / value)
    return cfg


def _packaged(name: Path) -> Path:
    # An installed package holds its configs. In a checkout they lie beside it.
    root = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
    if not (root / name).is_file():
        known = ", ".join(sorted(p.relative_to(root).as_posix() for p in root.glob("*/**/*.yaml")))
        raise MissingFileError(f"{name} is no file, folder or packaged config ({known}).")
    return root / name


def _read(path: Path, *, stored: bool) -> CfgNode:
    """Return a file's config. In one that a person wrote, an unknown key is taken for a mistake."""
    # At the first file that it opens, iopath 0.1.9 prints a traceback from its unused telemetry
    # and then switches that off. Switching it off first differs only by the traceback.
    if hasattr(PathManager, "set_logging"):
        PathManager.set_logging(False)
    # A stored config lacks the keys that came after it, and may have any that its run added.
    cfg = first_default_config() if stored else default_config()
    for add_keys in _OWN_KEYS:
        add_keys(cfg)
    known = dict(leaves(cfg))
    try:
        _merge_file(cfg, path, add_unknown=stored)
    except KeyError as error:
        raise InputError(f"{path} is not a usable config: {error.args[0]}. {IMPORT_CURE}") from None
    except RecursionError:
        raise InputError(f"{path} is not a usable config: its _BASE_ leads in a circle.") from None
    except _YACS_ERRORS as error:
        raise InputError(f"{path} is not a usable config: {error}") from None
    if stored and (unknown := sorted(dict(leaves(cfg)).keys() - known.keys())):
        logger.warning("%s has keys that no imported code registers: %s.", path, ", ".join(unknown))
    return cfg


def _merge_file(cfg: CfgNode, path: Path, *, add_unknown: bool = False) -> None:
    """Do as `cfg.merge_from_file` does, but also find a `_BASE_` among the packaged configs."""
    values = CfgNode.load_cfg(path.read_text(encoding="utf-8"))
    bases = values.pop("_BASE_", [])
    for base in [bases] if isinstance(bases, str) else bases:
        if "://" in base:
            cfg.merge_from_file(base, allow_unsafe=False)
        else:
            beside = path.parent / Path(base).expanduser()
            _merge_file(cfg, beside if beside.exists() else _packaged(Path(base)))
    if add_unknown:
        _add_missing_keys(cfg, values)
    cfg.merge_from_other_cfg(values)


def _add_missing_keys(cfg: CfgNode, values: CfgNode) -> None:
    for key, value in values.items():
        if isinstance(cfg.setdefault(key, value), CfgNode) and isinstance(value, CfgNode):
            _add_missing_keys(cfg[key], value)

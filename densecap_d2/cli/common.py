"""Holds what several commands share: turning flags into a config, and logging.

A search often needs no model, so detectron2 is imported only by the functions that use it.
"""

import argparse
import logging
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import DenseCapError, InputError

if TYPE_CHECKING:
    from detectron2.config import CfgNode

_DATASETS = ("DATASETS.TRAIN", "DATASETS.TEST", "TEST.VOCABULARY_FROM")


def model_from(args: argparse.Namespace) -> "CfgNode":
    """Return the config of `--model`, with `--trunk` and on `--device`."""
    from ..engine.checkpoints import model_config

    return model_config(args.model, device=args.device, trunk=args.trunk)


def predictor_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the flags that are arguments of `CaptionPredictor`."""
    names = ("threshold", "top_k", "tiles", "runtime", "precision", "batch_size")
    return {name: getattr(args, name) for name in names}


@contextmanager
def interruptible() -> Iterator[None]:
    """Take SIGTERM as Ctrl-C, and say after either how to go on."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        logging.getLogger(__name__).warning("Interrupted. The same command goes on from here.")
        raise
    finally:
        signal.signal(signal.SIGTERM, before)


def config_from(args: argparse.Namespace) -> "CfgNode":
    """Return the config of `--config-file`, with the KEY VALUE pairs applied."""
    from ..config import get_config

    cfg = get_config(args.config_file)
    if flags := [word for word in args.opts[::2] if word.startswith("-")]:
        raise InputError(f"{flags[0]} must come before the KEY VALUE pairs.")
    pairs = list(args.opts)
    for index in range(1, len(pairs), 2):
        # One data set needs no list around it, which a shell makes awkward.
        if pairs[index - 1] in _DATASETS and not pairs[index].lstrip().startswith(("(", "[")):
            pairs[index] = (pairs[index],) if pairs[index] else ()
    try:
        cfg.merge_from_list(pairs)
    except (AssertionError, KeyError, ValueError) as error:
        raise InputError(f"The KEY VALUE pairs do not fit the config: {error}") from None
    return cfg


def start_logging(folder: Path | None = None, *, quiet: bool = False) -> None:
    """Log to standard error and to a folder's `log.txt`. With `quiet`, log only warnings."""
    warnings.filterwarnings("ignore", "torch.meshgrid")  # about detectron2's anchors, not the user
    warnings.filterwarnings("ignore", "Image size .* exceeds limit")  # `read_image` has its own.
    handlers: list[logging.Handler] = [logging.StreamHandler(sys.stderr)]
    if folder is not None and _is_main_process():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            handlers.append(logging.FileHandler(folder / "log.txt", encoding="utf-8"))
        except OSError as error:
            raise InputError(f"{folder} cannot be written to: {error.strerror}.") from None
    layout = "%(levelname)s: %(message)s"
    for handler in handlers:
        handler.setFormatter(logging.Formatter(f"%(asctime)s {layout}" if folder else layout, "%X"))
        handler.addFilter(_is_worth_showing)
    for name in ("densecap_d2", "detectron2", "fvcore"):
        logger = logging.getLogger(name)
        logger.handlers = list(handlers)
        logger.propagate = False
        logger.setLevel(logging.INFO if not quiet and _is_main_process() else logging.WARNING)


def _is_main_process() -> bool:
    from detectron2.utils import comm

    return bool(comm.is_main_process())


def _is_worth_showing(record: logging.LogRecord) -> bool:
    """Hide the traceback of an error that `main` is about to explain in a line."""
    return not (record.exc_info and isinstance(record.exc_info[1], DenseCapError))

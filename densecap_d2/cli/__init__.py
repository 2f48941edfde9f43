"""What does the `densecap` command do? `flags` parses it, and a module of its name runs it.

Results go to standard output, and all else to standard error.
"""

import atexit
import gc
import importlib
import os
import sys
from collections.abc import Sequence
from types import ModuleType

from ..errors import DenseCapError, require_detectron2
from ..process import tune_process
from .flags import build_parser
from .user_code import import_user_code


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return 0 if done, 1 if some inputs failed, or 2 for unusable input."""
    args = build_parser().parse_args(arguments)
    require_detectron2()
    tune_process()
    try:
        command = _load(args.command) if arguments is None else _import(args.command)
        import_user_code(args.imports)
        status = int(command.run(args))
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # a reader such as `head` has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except DenseCapError as error:
        print(f"densecap {args.command}: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _import(command: str) -> ModuleType:
    return importlib.import_module(f".{command}", __name__)


def _load(command: str) -> ModuleType:
    """Import a command that has the process to itself, and spare it the garbage collector's visits.

    The libraries make over half a million objects, which live to the end.
    """
    gc.disable()
    module = _import(command)
    gc.freeze()
    gc.enable()
    atexit.register(gc.freeze)  # Exiting would search what was made since, several times.
    return module

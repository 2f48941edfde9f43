"""What does the `densecap` command do? `flags` parses it, and a module of its name runs it.

Results go to standard output, and all else to standard error.
"""

import importlib
import os
import sys
from collections.abc import Sequence

from ..errors import DenseCapError
from .flags import build_parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return 0 if done, 1 if some inputs failed, or 2 for unusable input."""
    args = build_parser().parse_args(arguments)
    try:
        command = importlib.import_module(f".{args.command}", __name__)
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

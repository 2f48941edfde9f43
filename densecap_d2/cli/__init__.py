"""The `densecap` command: results on standard output, and all else on standard error."""

import argparse
import os
import sys
from collections.abc import Sequence

from ..errors import DenseCapError
from . import check, context, explain, export, predict, score, search, train

_COMMANDS = {
    module.__name__.rpartition(".")[2]: module
    for module in (predict, search, explain, train, score, check, context, export)
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0 done, 1 some inputs failed, 2 unusable input or arguments."""
    parser = argparse.ArgumentParser(prog="densecap", description="Dense captioning.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        about = module.__doc__
        module.add_arguments(commands.add_parser(name, help=about, description=about))
    args = parser.parse_args(arguments)
    try:
        status = int(_COMMANDS[args.command].run(args))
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

"""What does the `densecap` command do? Each module has a subcommand's flags and its one call.

Results go to standard output, and all else to standard error.
"""

import argparse
import os
import sys
from collections.abc import Sequence

from ..errors import DenseCapError
from . import (
    check,
    context,
    convert,
    explain,
    export,
    finetune,
    label,
    predict,
    score,
    search,
    train,
)

_COMMANDS = {
    module.__name__.rpartition(".")[2]: module
    for module in (
        predict,
        search,
        explain,
        finetune,
        train,
        score,
        check,
        convert,
        context,
        export,
        label,
    )
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return 0 if done, 1 if some inputs failed, or 2 for unusable input."""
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

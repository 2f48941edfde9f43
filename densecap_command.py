"""Starts the `densecap` command, without the seconds that `import densecap_d2` takes.

That import loads PyTorch and registers every part, as a library's user expects. `--help`, a usage
error and a search of an index need none of that, and each command imports what it does need.
"""

import importlib.util
import sys
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    # This makes the package's modules importable, and does not run its `__init__.py`.
    spec = importlib.util.find_spec("densecap_d2")
    assert spec is not None
    sys.modules.setdefault(spec.name, importlib.util.module_from_spec(spec))
    from densecap_d2 import cli

    return cli.main(arguments)


if __name__ == "__main__":
    sys.exit(main())

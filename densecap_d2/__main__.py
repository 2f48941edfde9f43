"""Runs the `densecap` command as `python -m densecap_d2`."""

import sys

from .cli import main

if __name__ == "__main__":
    sys.exit(main())

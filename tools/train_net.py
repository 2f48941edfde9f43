#!/usr/bin/env python
"""Train or evaluate, with detectron2's usual flags. The same as `densecap train`."""

import sys

from densecap_command import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))

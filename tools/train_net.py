#!/usr/bin/env python
"""Train or evaluate, with detectron2's usual flags. The same as `densecap train`."""

import sys
import sysconfig
from pathlib import Path

if __name__ == "__main__":
    # Under the command's name, the package reads its flags before it imports PyTorch.
    sys.argv[:1] = [str(Path(sysconfig.get_path("scripts"), "densecap")), "train"]
    from densecap_d2.cli import main

    sys.exit(main())

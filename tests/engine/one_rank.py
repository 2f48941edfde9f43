"""What test_distributed.py has torchrun start: commands, then each rank's own copy of the model."""

import json
import os
import sys

import torch

from densecap_d2 import CaptionTrainer
from densecap_d2.cli import main
from densecap_d2.engine.distributed import joined_if_launched

train = CaptionTrainer.train


def train_and_keep(self):
    results = train(self)
    path = f"{self.cfg.OUTPUT_DIR}/rank{os.environ['RANK']}.pt"
    torch.save((self.model.module.state_dict(), results), path)
    return results


if __name__ == "__main__":
    CaptionTrainer.train = train_and_keep
    with joined_if_launched("cpu"):
        for command in json.loads(sys.argv[1]):
            assert main(command) == 0

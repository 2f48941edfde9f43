"""What test_distributed.py has torchrun start: training, and then commands with a late rank."""

import json
import sys
import time
from contextlib import ExitStack, nullcontext
from datetime import timedelta
from functools import partial

import torch
from detectron2.utils import comm
from torch.distributed.distributed_c10d import _set_pg_timeout

from densecap_d2 import CaptionTrainer
from densecap_d2.cli import main
from densecap_d2.engine.distributed import joined_if_launched
from densecap_d2.engine.inference import folder_job
from densecap_d2.engine.training import context
from densecap_d2.evaluation import evaluators

TIME_LIMIT = 0.2
train = CaptionTrainer.train


def train_and_keep(self):
    results = train(self)
    path = f"{self.cfg.OUTPUT_DIR}/rank{comm.get_rank()}.pt"
    torch.save((self.model.module.state_dict(), results), path)
    return results


def be_late(rank):
    time.sleep(5 * TIME_LIMIT * (comm.get_rank() == rank))


def ending_late(share, **options):
    yield from share
    be_late(1)


if __name__ == "__main__":
    in_step, with_a_late_rank = json.loads(sys.argv[1])
    CaptionTrainer.train = train_and_keep
    with joined_if_launched("cpu"), ExitStack() as stack:
        if comm.is_main_process():  # One Java serves both evaluations.
            evaluators.Meteor = partial(nullcontext, stack.enter_context(evaluators.Meteor()))
        for command in in_step:
            assert main(command) == 0
        comm.synchronize()
        _set_pg_timeout(timedelta(seconds=TIME_LIMIT))
        folder_job.progress = context.progress = ending_late
        for command in with_a_late_rank:
            assert main(command) == 0
        be_late(0)  # as when it writes a large report

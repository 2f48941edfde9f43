"""Find the objects of a config's data sets once, for all runs to share."""

import argparse

from detectron2.utils import comm

from ..engine.devices import fit_to_machine
from ..engine.distributed import joined_if_launched
from ..engine.training.context import StorePlan, datasets_with_objects
from .common import config_from, start_logging


def run(args: argparse.Namespace) -> int:
    cfg = config_from(args)
    failures = []
    with joined_if_launched(cfg.MODEL.DEVICE):
        start_logging()
        cfg, names = fit_to_machine(cfg), datasets_with_objects(cfg)
        if not names and comm.is_main_process():
            print("This config needs no objects.")
        for name in names:
            plan = StorePlan(cfg, name)
            failures += plan.fill()
            if comm.is_main_process():
                print(f"{name}: {plan.folder}")
    return 1 if failures else 0

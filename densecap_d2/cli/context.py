"""Find the objects of a config's data sets once, for all runs to share."""

import argparse

from ..engine.context import StorePlan, datasets_with_objects
from ..engine.trainer import fit_to_machine
from .common import add_config_arguments, config_from, start_logging


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)


def run(args: argparse.Namespace) -> int:
    start_logging()
    cfg = fit_to_machine(config_from(args))
    names = datasets_with_objects(cfg)
    if not names:
        print("This config needs no objects.")
    failures = []
    for name in names:
        plan = StorePlan(cfg, name)
        failures += plan.fill()
        print(f"{name}: {plan.folder}")
    return 1 if failures else 0

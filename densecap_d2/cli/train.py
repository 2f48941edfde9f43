"""Train a model, or evaluate one."""

import argparse
import re
import shlex
from functools import partial
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.evaluation.testing import flatten_results_dict
from detectron2.utils import comm

from ..data.context_store import StoreError
from ..engine.checkpoints import AtomicCheckpointer
from ..engine.devices import fit_to_machine
from ..engine.distributed import is_launched
from ..engine.launcher import launch
from ..engine.training.run_folder import (
    require_room_for_results,
    results_folder,
    training_in_folder,
)
from ..engine.training.trainer import CaptionTrainer
from ..errors import InputError
from ..layers import tune_for_cpu
from ..storage.outputs import require_apart
from .common import config_from, start_logging
from .user_code import import_user_code


def run(args: argparse.Namespace) -> int:
    cfg = config_from(args)
    _check_processes(args)
    return launch(
        partial(_work, cfg, args),
        device=cfg.MODEL.DEVICE,
        processes=args.num_gpus,
        machines=args.num_machines,
        machine_rank=args.machine_rank,
        url=args.dist_url,
    )


def _check_processes(args: argparse.Namespace) -> None:
    if not 1 <= args.num_gpus <= max(torch.cuda.device_count(), 1):
        raise InputError(
            f"--num-gpus is {args.num_gpus}, and this machine has {torch.cuda.device_count()}. "
            "For several processes on CPUs, use torchrun."
        )
    if args.num_machines > 1 and (args.dist_url == "auto" or not torch.cuda.device_count()):
        raise InputError("--num-machines needs GPUs and --dist-url. On CPUs, use torchrun.")
    if not re.fullmatch(r"auto|tcp://.+:\d+", args.dist_url):
        raise InputError(f"--dist-url is {args.dist_url}. Give tcp://HOST:PORT of machine 0.")
    if not 0 <= args.machine_rank < args.num_machines:
        raise InputError(
            f"--machine-rank is {args.machine_rank}, and --num-machines is {args.num_machines}. "
            "The machines are numbered from 0."
        )
    if args.num_gpus * args.num_machines > 1 and is_launched():
        raise InputError("torchrun starts the processes. Leave out --num-gpus and --num-machines.")


def _work(cfg: CfgNode, args: argparse.Namespace) -> None:
    import_user_code(args.imports)  # A process of --num-gpus starts without it.
    try:
        _train_or_evaluate(cfg, args)
    except StoreError as error:
        flags = [*(f"--import={name}" for name in args.imports), "--config-file", args.config_file]
        command = shlex.join(["densecap", "context", *flags, *args.opts])
        raise InputError(f"{error.cause} Run: {command}") from None


def _check_folder(cfg: CfgNode, args: argparse.Namespace) -> None:
    """Refuse what the trainer would refuse, before a model is built or a log is written."""
    has_checkpoint = AtomicCheckpointer(torch.nn.Identity(), cfg.OUTPUT_DIR).has_checkpoint()
    if args.eval_only:
        if not has_checkpoint:
            require_room_for_results(cfg)
        return
    if not (args.resume or has_checkpoint):
        require_apart([Path(cfg.OUTPUT_DIR, "config.yaml")], [args.config_file])
    with training_in_folder(cfg, has_checkpoint=has_checkpoint):
        pass


def _train_or_evaluate(cfg: CfgNode, args: argparse.Namespace) -> None:
    _check_folder(cfg, args)
    start_logging(Path(cfg.OUTPUT_DIR))
    cfg = fit_to_machine(cfg)
    if args.eval_only:
        if not cfg.DATASETS.TEST:
            raise InputError("DATASETS.TEST names no data set to evaluate on.")
        model = CaptionTrainer.build_model(cfg)
        tune_for_cpu(model)
        checkpointer = AtomicCheckpointer(model, cfg.OUTPUT_DIR)
        checkpointer.resume_or_load(cfg.MODEL.WEIGHTS, resume=args.resume)
        results = CaptionTrainer.test(cfg, model)
    else:
        trainer = CaptionTrainer(cfg)
        trainer.resume_or_load(resume=args.resume)
        results = trainer.train()
    if comm.is_main_process():
        if len(cfg.DATASETS.TEST) == 1:
            results = {cfg.DATASETS.TEST[0]: results}
        for name, figures in results.items():
            print(f"{name} (predictions and pictures: {results_folder(cfg, name)})")
            for key, value in flatten_results_dict(figures).items():
                print(f"  {key.rpartition('/')[2]}: {round(value, 2):g}")

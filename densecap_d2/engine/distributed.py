"""Lets a command run as one of several processes."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

import torch
from detectron2.utils import comm
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from ..errors import InputError

Share = TypeVar("Share")

# A training step that waits this long is stuck. It is the limit of detectron2's `launch`.
_STEP_TIMEOUT = timedelta(minutes=30)
# A process that dies closes its connections, so this limit does not delay finding that out.
_WORK_TIMEOUT = timedelta(days=30)

_patient_group: distributed.ProcessGroup | None = None


def is_launched() -> bool:
    """Return whether `torchrun` or `launch` has started this process with others."""
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


@contextmanager
def joined_if_launched(device: str) -> Iterator[None]:
    """Join the others, over NCCL on GPUs and gloo on CPUs. At the end, wait for them."""
    global _patient_group
    if not is_launched() or distributed.is_initialized():
        yield
        return
    warnings.filterwarnings("ignore", "TypedStorage")  # about detectron2's `all_gather`
    local_size = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    on_gpus = device.startswith("cuda") and torch.cuda.is_available()
    if on_gpus:
        if local_size > torch.cuda.device_count():
            raise InputError(
                f"This machine has {torch.cuda.device_count()} GPUs for {local_size} "
                "processes. Start one process for each GPU."
            )
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    try:
        distributed.init_process_group("nccl" if on_gpus else "gloo", timeout=_STEP_TIMEOUT)
    except (RuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"The processes cannot meet: {cause}") from None
    if hasattr(comm, "create_local_process_group"):
        comm.create_local_process_group(local_size)
    else:  # Release 0.6 has no public way.
        comm._LOCAL_PROCESS_GROUP, _ = distributed.new_subgroups(local_size)
    _patient_group = distributed.new_group(backend="gloo", timeout=_WORK_TIMEOUT)
    yield
    gather_when_done(None)
    _patient_group = None
    distributed.destroy_process_group()


def gather_when_done(share: Share) -> list[Share]:
    """Return every process's share, however long the last one still has to work on its own."""
    return list(comm.all_gather(share, _patient_group))


def unwrapped(model: nn.Module) -> nn.Module:
    """Return the model itself, if `DistributedDataParallel` stands around it."""
    return model.module if isinstance(model, DistributedDataParallel) else model


def share_batch_statistics(model: nn.Module) -> None:
    """Give every process the first one's running means, so that all evaluate the saved model."""
    if comm.get_world_size() > 1:
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                for buffer in module.buffers():
                    distributed.broadcast(buffer, 0)

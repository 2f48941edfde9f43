"""Lets a command run as one of several processes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from detectron2.utils import comm
from torch import distributed, nn


@contextmanager
def joined_if_launched(device: str) -> Iterator[None]:
    """Join the other processes that `torchrun` has started, if it has: over gloo on CPUs."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or distributed.is_initialized():
        yield
        return
    on_gpus = device.startswith("cuda") and torch.cuda.is_available()
    if on_gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if on_gpus else "gloo")
    # detectron2's `launch` takes this step too, but it needs CUDA.
    local_size = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if hasattr(comm, "create_local_process_group"):
        comm.create_local_process_group(local_size)
    else:  # Release 0.6 has no public way.
        comm._LOCAL_PROCESS_GROUP, _ = distributed.new_subgroups(local_size)
    yield
    comm.synchronize()
    distributed.destroy_process_group()


def share_batch_statistics(model: nn.Module) -> None:
    """Give every process the first one's running means, so that all evaluate the saved model."""
    if comm.get_world_size() > 1:
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                for buffer in module.buffers():
                    distributed.broadcast(buffer, 0)

"""Starts a process for each GPU, with the agent that `torchrun` uses.

detectron2's `launch` passes no signal on, and turns every error of a process into a traceback.
"""

import logging
import multiprocessing
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.launcher.api import LaunchConfig, elastic_launch

from ..errors import DenseCapError
from ..storage.files import write_atomically
from .distributed import joined_if_launched

_START_METHOD = "spawn"  # CUDA does not survive a fork.


def launch(
    work: Callable[[], None],
    *,
    device: str,
    processes: int,
    machines: int = 1,
    machine_rank: int = 0,
    url: str = "auto",
) -> int:
    """Run `work` in each of this machine's processes, and return the status to exit with.

    SIGTERM and Ctrl-C reach every process, which then has 30 seconds to save. A user's mistake in
    any of them ends them all, and is raised here once.

    Args:
        url: "tcp://HOST:PORT", where the processes of all machines meet. "auto" serves for one.
    """
    if processes * machines == 1:
        with joined_if_launched(device):
            work()
        return 0
    with tempfile.TemporaryDirectory() as logs:
        config = LaunchConfig(machines, machines, processes, DefaultLogsSpecs(logs), "densecap")
        config.max_restarts, config.start_method = 0, _START_METHOD
        if url == "auto":  # any free port
            config.rdzv_backend, config.rdzv_endpoint = "c10d", "127.0.0.1:0"
            config.local_addr = "127.0.0.1"
        else:
            config.rdzv_backend, config.rdzv_endpoint = "static", url.removeprefix("tcp://")
            config.rdzv_configs["rank"] = machine_rank
        mistake = Path(logs, "mistake")
        logging.disable(logging.ERROR)  # The agent would log a traceback for every stop.
        try:
            elastic_launch(config, _run)(work, device, mistake)
        except SignalException as stop:
            return 128 + stop.sigval
        except ChildFailedError as error:
            if mistake.exists():
                raise DenseCapError(os.fsdecode(mistake.read_bytes())) from None
            if (status := error.get_first_failure()[1].exitcode) > 128:
                return status  # One process was signalled, and all have saved.
            raise
        finally:
            logging.disable(logging.NOTSET)
    return 0


def _run(work: Callable[[], None], device: str, mistake: Path) -> None:
    os.setsid()  # Or Ctrl-C would come twice, from the terminal and from the agent.
    # A loader's workers would be spawned as well, each with its own copy of the data set.
    multiprocessing.set_start_method(None, force=True)
    try:
        with joined_if_launched(device):
            work()
    except DenseCapError as error:  # The agent may report another process's lost connection.
        with write_atomically(mistake) as stream:
            stream.write(os.fsencode(str(error)))
        raise

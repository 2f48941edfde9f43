"""Starts a process for each GPU, and stands for them towards the user and the scheduler.

detectron2's `launch` passes no signal on, and turns every error of a process into a traceback.
"""

import signal
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.process import BaseProcess
from multiprocessing.queues import SimpleQueue
from pathlib import Path

from torch import multiprocessing

from ..errors import DenseCapError
from .distributed import Rank, joined_if_launched

_START_METHOD = "spawn"  # CUDA does not survive a fork.
_POLL_SECONDS = 0.1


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

    SIGTERM and Ctrl-C reach every process as SIGTERM, and a second Ctrl-C kills them. A user's
    mistake in any of them ends them all, and is raised here once.

    Args:
        url: where the processes of all machines meet. "auto" serves for one machine.
    """
    if processes * machines == 1:
        with joined_if_launched(device):
            work()
        return 0
    reports = multiprocessing.get_context(_START_METHOD).SimpleQueue()
    with tempfile.TemporaryDirectory() as folder:
        url = f"file://{Path(folder, 'meeting')}" if url == "auto" else url
        first = machine_rank * processes
        places = [
            Rank(first + n, machines * processes, n, processes, url) for n in range(processes)
        ]
        group = multiprocessing.start_processes(
            _run, (work, device, places, reports), processes, join=False, start_method=_START_METHOD
        )
        try:
            with _passing_signals(group.processes) as received:
                status = _wait(group, reports)
        finally:
            for process in group.processes:
                process.kill()
                process.join()
    return 128 + received[0] if received and status else status


def _run(
    local_rank: int,
    work: Callable[[], None],
    device: str,
    places: Sequence[Rank],
    reports: "SimpleQueue[int | str]",
) -> None:
    """Do one process's work, and report the status of a stop or the message of a mistake."""
    # A loader's workers would be spawned as well, each with its own copy of the data set.
    multiprocessing.set_start_method(None, force=True)
    try:
        with joined_if_launched(device, places[local_rank]):
            work()
    except KeyboardInterrupt:
        reports.put(128 + signal.SIGINT)
    except SystemExit as stop:  # PyTorch would take it for a crash, and end the others at once.
        reports.put(stop.code or 0)
    except DenseCapError as error:
        reports.put(str(error))
        threading.Event().wait()  # Were it to leave, the others would log a lost connection.


def _wait(group: multiprocessing.ProcessContext, reports: "SimpleQueue[int | str]") -> int:
    status, ended = 0, False
    while not ended:
        try:
            ended = group.join(_POLL_SECONDS)
        except multiprocessing.ProcessExitedException as error:
            if error.exit_code != -signal.SIGTERM:
                raise
            return 128 + signal.SIGTERM  # It came when there was nothing to save.
        while not reports.empty():
            report = reports.get()
            if isinstance(report, str):
                raise DenseCapError(report)
            status = report
    return status


@contextmanager
def _passing_signals(processes: Sequence[BaseProcess]) -> Iterator[list[int]]:
    """Pass signals on, and yield the list of those received."""
    received: list[int] = []

    def pass_on(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)
        # A terminal sends Ctrl-C to each process itself, and another would count as the second.
        for process in processes:
            process.terminate()

    before = {number: signal.signal(number, pass_on) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)

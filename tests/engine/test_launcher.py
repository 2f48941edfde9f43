"""The launcher of `--num-gpus`, with processes on the CPU. test_kills.py sends it signals."""

import multiprocessing
import os
import signal
import socket
from functools import partial

import pytest
import torch
from detectron2.utils import comm
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

from densecap_d2.cli import main
from densecap_d2.engine import launcher
from densecap_d2.errors import DenseCapError, InputError

from ..helpers import tiny_arguments
from .test_kills import PROCESSES


@pytest.fixture(autouse=True)
def signal_handlers_restored():
    """The agent leaves its own behind, which is no matter to a command."""
    numbers = signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT
    before = {number: signal.getsignal(number) for number in numbers}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.fixture
def quick_start(monkeypatch):
    monkeypatch.setattr(launcher, "_START_METHOD", PROCESSES.get_start_method())


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)


def fail_in_the_second(error):
    if comm.get_rank() == 1:
        raise error
    comm.synchronize()


def kill_the_second():
    if comm.get_rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    signal.pause()


def note_places(folder):
    places = comm.all_gather((comm.get_rank(), comm.get_local_rank(), comm.get_local_size()))
    (folder / str(comm.get_rank())).write_text(str(places))


def test_a_mistake_that_every_process_meets_gives_one_line_and_status_2(two_gpus, tmp_path, capfd):
    options = {"DATASETS.TRAIN": "absent.json", "OUTPUT_DIR": tmp_path}
    assert main(["train", "--num-gpus", "2", *tiny_arguments(options)]) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert line.startswith("densecap train: error: ")
    assert "absent.json" in line


@pytest.mark.parametrize(
    ("work", "raised", "message"),
    [
        (partial(fail_in_the_second, InputError("Mend it.")), DenseCapError, r"^Mend it\.$"),
        (partial(fail_in_the_second, KeyError()), ChildFailedError, "in fail_in_the_second"),
        (kill_the_second, ChildFailedError, "SIGKILL"),
    ],
)
def test_a_failure_of_one_process_ends_the_one_that_waits(quick_start, work, raised, message):
    before = multiprocessing.active_children()
    with pytest.raises(raised, match=message):
        launcher.launch(work, device="cpu", processes=2)
    assert multiprocessing.active_children() == before


def test_the_launchers_of_two_machines_number_their_processes_in_turn(quick_start, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        url = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    options = {"device": "cpu", "processes": 2, "machines": 2, "url": url}
    work = partial(note_places, tmp_path)
    other = PROCESSES.Process(target=second_machine, args=(work, options))
    other.start()
    assert launcher.launch(work, **options) == 0
    other.join(120)
    assert (tmp_path / "3").read_text() == "[(0, 0, 2), (1, 1, 2), (2, 0, 2), (3, 1, 2)]"


def second_machine(work, options):
    launcher._START_METHOD = "fork"
    launcher.launch(work, machine_rank=1, **options)


@pytest.mark.parametrize(
    ("flags", "world_size", "message"),
    [
        (["--machine-rank", "1"], "1", "numbered from 0"),
        (["--dist-url", "nonsense"], "1", "tcp://HOST:PORT"),
        ([], "2", "Leave out --num-gpus"),
    ],
)
def test_flags_that_cannot_work_end_with_status_2(
    two_gpus, quick_start, monkeypatch, capsys, flags, world_size, message
):
    monkeypatch.setenv("WORLD_SIZE", world_size)
    assert main(["train", "--num-gpus", "2", *flags, *tiny_arguments()]) == 2
    assert message in capsys.readouterr().err

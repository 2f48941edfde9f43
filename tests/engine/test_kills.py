"""Real signals to real processes, which are forked from a server so that each starts at once."""

import contextlib
import multiprocessing
import os
import random
import signal
import sys
import time

import pytest
import torch

from densecap_d2.cli import main
from densecap_d2.engine import launcher

from ..helpers import tiny_arguments, tiny_model

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__, "torch._dynamo"])


def train(arguments, cache):
    os.setsid()
    # With MODEL.DEVICE cpu, --num-gpus 2 then starts two processes on the CPU, and at once.
    torch.cuda.device_count, launcher._START_METHOD = lambda: 2, "fork"
    os.environ["DENSECAP_CACHE"] = cache
    multiprocessing.set_start_method("fork", force=True)
    torch.set_num_threads(1)
    sys.exit(main(["train", "--resume", *arguments]))


@pytest.fixture
def start(scenes_folder):
    started = []

    def start(folder, options, *flags):
        options = {
            "DATASETS.TRAIN": scenes_folder / "regions.json",
            "OUTPUT_DIR": folder,
            "SOLVER.MAX_ITER": 24,
            "MODEL.DVFH.ENABLED": True,
            "MODEL.DVFH.WARMUP_ITERS": 1,
            "MODEL.DVFH.QUANTILE": 0.3,
            "MODEL.ETDC.DROPOUT": 0.1,
            "INPUT.MIN_SIZE_TRAIN": (48, 64),
        } | options
        arguments = [*flags, *tiny_arguments(options)], os.environ["DENSECAP_CACHE"]
        started.append(PROCESSES.Process(target=train, args=arguments))
        started[-1].start()
        return started[-1]

    yield start
    for process in started:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.is_alive()
        assert time.monotonic() < deadline
        time.sleep(0.0005)


def finish(process):
    process.join(120)
    return process.exitcode


def newest(folder):
    with contextlib.suppress(FileNotFoundError):
        return (folder / "last_checkpoint").read_text()
    return ""


def assert_same_ends(*folders):
    ends = [torch.load(f / "model_final.pth", weights_only=True)["model"] for f in folders]
    torch.testing.assert_close(*ends, atol=1e-5, rtol=0)


def test_a_signalled_run_saves_first_and_resumes_to_the_weights_of_an_unbroken_one(start, tmp_path):
    assert finish(start(tmp_path / "whole", {})) == 0
    folder, options = (
        tmp_path / "broken",
        {"SOLVER.CHECKPOINT_PERIOD": 7, "DATALOADER.NUM_WORKERS": 1},
    )
    for number, periodic in ((signal.SIGTERM, "0006"), (signal.SIGINT, "0013")):
        process = start(folder, options)
        wait_for(lambda name=periodic: name in newest(folder), process)
        time.sleep(0.02)
        os.killpg(process.pid, number)  # as terminals and schedulers do: the loader's workers too
        assert finish(process) == 128 + number
        assert newest(folder) > f"model_000{periodic}.pth"
    assert finish(start(folder, options)) == 0
    assert_same_ends(tmp_path / "whole", folder)


def test_a_signal_to_the_launcher_has_its_processes_save_before_it_exits(start, tmp_path):
    flags, folder = ("--num-gpus", "2"), tmp_path / "broken"
    options = {"SOLVER.CHECKPOINT_PERIOD": 7, "SOLVER.MAX_ITER": 20}
    # A scheduler may signal the parent alone, and a terminal signals every process.
    for send, number, periodic in ((os.kill, signal.SIGTERM, 6), (os.killpg, signal.SIGINT, 13)):
        process, name = start(folder, options, *flags), f"model_{periodic:07d}.pth"
        wait_for(lambda name=name: newest(folder) == name, process)
        time.sleep(0.06)
        send(process.pid, number)
        assert finish(process) == 128 + number
        assert name < newest(folder) < f"model_{periodic + 7:07d}.pth"
        with pytest.raises(ProcessLookupError):  # No process is left.
            os.killpg(process.pid, 0)
    for place in (folder, tmp_path / "whole"):
        assert finish(start(place, options, *flags)) == 0
    assert_same_ends(tmp_path / "whole", folder)


def test_a_run_resumes_after_each_of_twenty_kills_half_of_them_during_a_save(start, tmp_path):
    folder, options = tmp_path / "broken", {"SOLVER.CHECKPOINT_PERIOD": 1, "SOLVER.MAX_ITER": 90}
    moments, during_saves = random.Random(0), 0
    for kill in range(20):
        before, process = newest(folder), start(folder, options)
        wait_for(lambda name=before: newest(folder) > name, process)
        if kill % 2:
            wait_for(lambda: any(folder.glob(".model*.partial")), process)
        else:
            time.sleep(moments.uniform(0, 0.04))
        process.kill()
        assert finish(process) == -signal.SIGKILL
        during_saves += any(folder.glob(".model*.partial"))
    assert during_saves >= 5
    for place, period in ((folder, 50), (tmp_path / "whole", 50)):
        assert finish(start(place, options | {"SOLVER.CHECKPOINT_PERIOD": period})) == 0
    assert_same_ends(tmp_path / "whole", folder)
    assert not any(folder.glob(".*.partial"))


class RunsCode:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_checkpoint_cannot_run_code(tiny_scenes, tmp_path, capsys):
    content = {"model": tiny_model().state_dict(), "extra": RunsCode(str(tmp_path / "ran"))}
    torch.save(content, tmp_path / "model.pth")
    options = {"MODEL.WEIGHTS": tmp_path / "model.pth", "OUTPUT_DIR": tmp_path / "run"}
    assert main(["train", *tiny_arguments(options)]) == 2
    assert "model.pth is damaged or not a checkpoint" in capsys.readouterr().err
    assert not (tmp_path / "ran").exists()

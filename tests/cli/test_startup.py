import json
import subprocess
import sys

import pytest

from ..helpers import ROOT

COMMAND = ["-m", "densecap_command"]  # what the `densecap` script calls
TRAIN_NET = ROOT / "tools" / "train_net.py"
REGISTERED = """
import sys, sysconfig
sys.argv[:] = [sysconfig.get_path("scripts") + "/densecap", "--help"]
import densecap_d2
from detectron2.data import DatasetCatalog
from detectron2.modeling import META_ARCH_REGISTRY
assert "DenseCaptioner" in META_ARCH_REGISTRY and "flickr8k_regions_val" in DatasetCatalog
assert all(hasattr(densecap_d2, name) for name in densecap_d2.__all__)
"""


def run_and_list_imports(*words):
    command = [sys.executable, "-X", "importtime", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True)
    return done, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize(
    ("program", "words", "status"),
    [
        (COMMAND, ["--help"], 0),
        (COMMAND, ["predict", "--help"], 0),
        (COMMAND, ["train", "--nope"], 2),
        ([TRAIN_NET], ["--help"], 0),
        ([TRAIN_NET], ["--nope"], 2),
    ],
)
def test_help_and_usage_errors_load_no_large_library(program, words, status):
    done, imported = run_and_list_imports(*program, *words)
    assert done.returncode == status
    assert "usage: densecap" in done.stdout + done.stderr
    assert "densecap_d2.cli.flags" in imported
    assert not imported & {"torch", "detectron2", "numpy"}


def test_importing_registers_every_part_whatever_the_arguments_are():
    subprocess.run([sys.executable, "-c", REGISTERED], check=True)


@pytest.mark.usefixtures("starter_trunk")
def test_predicting_loads_no_library_that_only_draws_or_trains(portrait, tmp_path):
    done, imported = run_and_list_imports(
        *COMMAND, "predict", portrait, "--model", "starter", "--output", tmp_path / "out"
    )
    assert done.returncode == 0
    assert json.loads((tmp_path / "out" / "predictions.json").read_text())
    assert not imported & {"matplotlib", "tensorboard"}

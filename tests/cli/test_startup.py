import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from ..helpers import ROOT

SCRIPT = Path(sysconfig.get_path("scripts"), "densecap")
TRAIN_NET = ROOT / "tools" / "train_net.py"
REGISTERED = """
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
        *(
            (program, words, status)
            for program in (["-m", "densecap_d2"], [SCRIPT])
            for words, status in (
                (["--help"], 0),
                (["predict", "--help"], 0),
                (["train", "--nope"], 2),
            )
        ),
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


def test_a_users_package_of_a_like_name_still_gets_every_part_registered(tmp_path):
    (tmp_path / "densecap").mkdir()
    (tmp_path / "densecap" / "__init__.py").write_text(REGISTERED)
    (tmp_path / "densecap" / "__main__.py").touch()
    subprocess.run([sys.executable, "-m", "densecap", "densecap_d2"], cwd=tmp_path, check=True)


@pytest.mark.usefixtures("starter_trunk")
def test_predicting_loads_no_library_that_only_draws_or_trains(portrait, tmp_path):
    done, imported = run_and_list_imports(SCRIPT, "predict", portrait, "--output", tmp_path / "out")
    assert done.returncode == 0
    assert json.loads((tmp_path / "out" / "predictions.json").read_text())
    assert not imported & {"matplotlib", "tensorboard"}

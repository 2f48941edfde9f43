"""A signal's handler runs on the stack of whatever kernel it interrupts."""

import os
import subprocess
import sys

import pytest

# pytest's faulthandler would give signals a stack of their own, and so hide a crash.
UNDER_SIGNALS = """
import faulthandler, signal, sys, torch
from densecap_d2 import CaptionPredictor
from tests.helpers import random_input, tiny_model
from detectron2.utils.events import EventStorage

assert not faulthandler.is_enabled()
torch.set_num_threads(2)
predictor, handled = CaptionPredictor(device="cpu"), []
model = tiny_model({"MODEL.FUSION.WIDTH": 64}).train()
expected = predictor(sys.argv[1])
signal.signal(signal.SIGALRM, lambda *_: handled.append(1))
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
assert [predictor(sys.argv[1]) for _ in range(3)] == [expected] * 3
with EventStorage():
    sum(model([random_input(["a red ring"], (128, 128))]).values()).backward()
signal.setitimer(signal.ITIMER_REAL, 0)
assert len(handled) > 20
"""


@pytest.mark.usefixtures("starter_trunk")
def test_predicting_and_training_survive_a_signal_every_millisecond(portrait, pytestconfig):
    done = subprocess.run(
        [sys.executable, "-c", UNDER_SIGNALS, portrait],
        cwd=pytestconfig.rootpath,
        env=os.environ | {"OMP_WAIT_POLICY": "PASSIVE"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr

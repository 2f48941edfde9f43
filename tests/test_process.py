"""These run in a process of their own, since pytest's faulthandler would hide a crash."""

import platform
import subprocess
import sys

import pytest

PROGRAM = """
import faulthandler, resource, signal, sys, torch
from densecap_d2 import CaptionPredictor
from densecap_d2.layers import DilatedContext

predictor, handled = CaptionPredictor(device="cpu"), []
for _ in range(4):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    blocks = [bytearray(2**22) for _ in range(50)]
    del blocks
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before, flush=True)

expected = predictor(sys.argv[1])
assert not faulthandler.is_enabled()
signal.signal(signal.SIGALRM, lambda *_: handled.append(1))
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
assert list(predictor.each([sys.argv[1]] * 2))[1][0]["caption"] == expected[0]["caption"]
context, maps = DilatedContext(512, 128, [6]), torch.randn(2, 4, 150, 512).permute(0, 3, 1, 2)
for _ in range(5):
    context(maps, torch.ones(2, 1, 4, 150, dtype=torch.bool)).sum().backward()
signal.setitimer(signal.ITIMER_REAL, 0)
assert len(handled) > 20
"""


@pytest.mark.usefixtures("starter_trunk")
def test_a_tuned_process_reuses_memory_and_survives_a_signal_every_millisecond(portrait):
    command = [sys.executable, "-c", PROGRAM, portrait]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    if platform.libc_ver()[0] == "glibc":
        assert int(done.stdout) < 2000  # The blocks have 51,200 pages.

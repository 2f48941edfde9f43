"""These run in a process of their own, since pytest's faulthandler would hide a crash."""

import platform
import subprocess
import sys

import pytest

PROGRAM = """
import detectron2.layers, faulthandler, resource, signal, sys, torch
from unittest import mock
from densecap_d2 import CaptionPredictor, tune_for_cpu
from densecap_d2.layers import DilatedContext

def print_page_faults():
    for _ in range(4):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        blocks = [bytearray(2**22) for _ in range(50)]
        del blocks
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before, flush=True)

def send_signals(period):
    signal.setitimer(signal.ITIMER_REAL, period, period)

with mock.patch.object(faulthandler, "enable") as enable:
    predictor = CaptionPredictor("starter", device="cpu", top_k=1)
expected, handled = predictor(sys.argv[1]), []
assert not enable.called
assert type(predictor.model.proposal_generator.rpn_head.conv) is detectron2.layers.Conv2d
print_page_faults()

signal.signal(signal.SIGALRM, lambda *_: handled.append(1))
context, inside = DilatedContext(512, 128, [6]), torch.ones(2, 1, 4, 150, dtype=torch.bool)
maps = torch.randn(2, 512, 4, 150)
send_signals(0.001)
assert predictor(sys.argv[1]) == expected
with torch.inference_mode(), torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
    context(maps, inside)
send_signals(0)

tune_for_cpu(predictor.model)
assert not faulthandler.is_enabled()
print_page_faults()
send_signals(0.001)
for _ in range(5):
    context(maps, inside).sum().backward()
send_signals(0)
assert len(handled) > 20
"""


@pytest.mark.usefixtures("starter_trunk")
def test_only_tuning_changes_the_process_and_signals_are_safe_before_and_after(portrait):
    command = [sys.executable, "-c", PROGRAM, portrait]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    before, *kernels, after = done.stdout.splitlines()
    assert [line for line in kernels if ",convolution," in line and "gemm:" in line] == []
    if platform.libc_ver()[0] == "glibc":
        assert int(after) < 2000 < int(before)  # The blocks have 51,200 pages.

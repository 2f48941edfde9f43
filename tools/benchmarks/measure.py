"""Measures time and memory."""

import multiprocessing
import re
import resource
import statistics
import time
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.nn import functional as F

Figures = dict[str, Any]

_SIDE = 2048


def now() -> float:
    """Return the time, once a GPU has done its work."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    """Return the median time of `work`, after one run that does not count."""
    times = [now()]
    for _ in range(repeats + 1):
        work()
        times.append(now())
    return statistics.median(b - a for a, b in pairwise(times[1:]))


def stage_shares(work: Callable[[], object], stages: Mapping[str, tuple[object, str]]) -> Figures:
    """Return the share of one run that is spent in each (object, name of its method)."""
    spent: Counter[str] = Counter()

    def timed(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            start = now()
            result = method(*args, **kwargs)
            spent.update({name: now() - start})
            return result

        return run

    with ExitStack() as stack:
        for name, (owner, method) in stages.items():
            stack.enter_context(
                mock.patch.object(owner, method, timed(name, getattr(owner, method)))
            )
        timed("all", work)()
    return {f"share_{name}": spent[name] / spent["all"] for name in stages}


def matrix_product_rate(device: str, repeats: int) -> float:
    """Return the floating-point operations a second, by the fastest library that is installed."""
    matrix = torch.randn(_SIDE, _SIDE, device=device)
    maps = matrix[None, None].permute(0, 3, 1, 2)  # oneDNN computes a convolution.
    kernels = [lambda: matrix @ matrix, lambda: F.conv2d(maps, matrix[:, :, None, None])]
    if matrix.is_cpu and find_spec("onnx") and find_spec("onnxruntime"):
        kernels.append(_onnx_product(matrix.numpy()))
    return 2 * _SIDE**3 / min(median_seconds(kernel, repeats) for kernel in kernels)


def _onnx_product(matrix: np.ndarray) -> Callable[[], Any]:
    import onnx

    from densecap_d2.engine.inference.onnx.runtime import open_session

    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]>'
        "product (float[N, N] x) => (float[N, N] y) { y = MatMul(x, weight) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(matrix, "weight"))
    return partial(open_session(model.SerializeToString()).run, None, {"x": matrix})


def peak_mib() -> float:
    """Return this process's highest resident memory."""
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, `getrusage` starts from the peak of the process's parent
        return int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def in_new_process(work: Callable[..., Figures], *arguments: Any) -> Figures:
    """Run `work` in a new process, so that its peak of memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()

"""Splits a batch that does not fit in the device's memory."""

import logging
import sys
from collections.abc import Callable
from typing import TypeVar

import torch

logger = logging.getLogger(__name__)

Result = TypeVar("Result")


class BatchLimit:
    """Halves the number of images in one call each time that memory runs out, and remembers it."""

    def __init__(self) -> None:
        self.images = sys.maxsize

    def run(self, work: Callable[[slice], list[Result]], count: int) -> list[Result]:
        """Return the results of `count` images, from `work` on as few ranges of them as fit."""
        results: list[Result] = []
        while size := min(self.images, count - len(results)):
            try:
                results += work(slice(len(results), len(results) + size))
            except RuntimeError as error:
                if size == 1 or not _is_out_of_memory(error):
                    raise
                self.images = size // 2
                logger.warning(
                    "%d images do not fit in memory, so %d run at once.", size, size // 2
                )
        return results


def _is_out_of_memory(error: RuntimeError) -> bool:
    # The CPU's allocator has no class of error.
    return isinstance(error, torch.cuda.OutOfMemoryError) or "DefaultCPUAllocator" in str(error)

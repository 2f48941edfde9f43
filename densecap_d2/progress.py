"""Shows the progress of a long loop on standard error."""

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")

_SECONDS_BEFORE_A_BAR = 1.0
_SECONDS_BETWEEN_LINES = 30.0


def progress(
    iterable: Iterable[Item], *, unit: str, description: str = "", show: bool = True
) -> Iterator[Item]:
    """Yield the items, with a bar on a terminal and an occasional whole line in a file or a pipe.

    A loop that ends quickly shows nothing.

    Args:
        unit: what one item is, such as "image".
        show: false for silence, as in every process but the main one.
    """
    if not show:
        return iter(iterable)
    if sys.stderr.isatty():
        return iter(tqdm(iterable, desc=description, unit=unit, delay=_SECONDS_BEFORE_A_BAR))
    return _with_lines(iterable, unit, description)


def _with_lines(iterable: Iterable[Item], unit: str, description: str) -> Iterator[Item]:
    total = len(iterable) if isinstance(iterable, Sized) else None
    start = last_line = time.monotonic()
    for count, item in enumerate(iterable, 1):
        yield item
        now = time.monotonic()
        ends_a_long_loop = count == total and last_line > start
        if now - last_line >= _SECONDS_BETWEEN_LINES or ends_a_long_loop:
            last_line = now
            line = tqdm.format_meter(count, total, now - start, 0, description, unit=unit)
            print(line, file=sys.stderr, flush=True)

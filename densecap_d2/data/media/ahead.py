"""Reads files in threads while the model works on earlier ones."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Read = TypeVar("Read")

_MAX_THREADS = 8


def read_ahead(
    read: Callable[[Item], Read],
    items: Iterable[Item],
    can_wait: Callable[[Item], bool] = lambda _: True,
) -> Iterator[tuple[Item, Callable[[], Read]]]:
    """Yield each item in order, with a call that returns what `read` gave for it, or raises.

    Args:
        can_wait: whether more items may be taken before this one is used.
    """
    threads = min(os.cpu_count() or 1, _MAX_THREADS)
    pool = ThreadPoolExecutor(threads)
    waiting: deque[tuple[Item, Future[Read]]] = deque()
    try:
        for item in items:
            waiting.append((item, pool.submit(read, item)))
            while len(waiting) > (2 * threads if can_wait(item) else 0):
                first, future = waiting.popleft()
                yield first, future.result
        yield from ((item, future.result) for item, future in waiting)
    finally:
        pool.shutdown(cancel_futures=True)

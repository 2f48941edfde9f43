"""Makes two changes to the whole process, for the commands and for `tune_for_cpu`."""

import ctypes
import faulthandler
import os
import platform
import threading

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_LARGEST_REUSED_BLOCK, _MOST_BYTES_KEPT = 2**25, 2**30
_MALLOC_VARIABLES = {"MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_", "GLIBC_TUNABLES"}
_STDERR = 2


def tune_process() -> None:
    """Keep freed memory for reuse, and give signals a stack of their own."""
    _keep_freed_memory()
    _give_signals_a_stack()


def _keep_freed_memory() -> None:
    """Stop glibc from handing freed tensors back to the system, unless the user has tuned it.

    Each page would fault again at the next image. By default its limits follow the largest block
    that was freed so far, so the cost differs from one program to the next by chance.
    """
    if platform.libc_ver()[0] == "glibc" and _MALLOC_VARIABLES.isdisjoint(os.environ):
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED_BLOCK)
        libc.mallopt(_M_TRIM_THRESHOLD, _MOST_BYTES_KEPT)


def _give_signals_a_stack() -> None:
    """Have the main thread, which gets Ctrl-C and SIGTERM, handle them on a stack of their own.

    A signal that arrives on the usual stack during oneDNN's plain matrix product corrupts the heap.
    That product gives the gradients of some dilated convolutions. Python's handlers use another
    stack where there is one, and enabling `faulthandler` leaves one behind.
    """
    if threading.current_thread() is threading.main_thread() and not faulthandler.is_enabled():
        faulthandler.enable(_STDERR)
        faulthandler.disable()

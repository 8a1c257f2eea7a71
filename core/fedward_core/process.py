"""What this machine lets a process use, and how the process manages its memory."""

import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# The names in glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -2, -3, -4
_KEEPING = {_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: 2**31 - 1, _M_TOP_PAD: 2**26}
_USUAL = {_M_MMAP_MAX: 2**16, _M_TRIM_THRESHOLD: 2**26, _M_TOP_PAD: 2**17, _M_MMAP_THRESHOLD: 2**25}
"""Setting any stops glibc from adapting its thresholds, so these are the ones it adapts up to."""


def usable_cores() -> int:
    """A container or `taskset` may allow fewer than the machine has."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


@contextmanager
def gc_frozen_imports() -> Iterator[None]:
    """For a command's heavy imports. A library must not, as its caller's garbage would stay too.

    The collector would search PyTorch's objects again and again, as they load and at exit.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def retain_heap() -> Iterator[None]:
    """For a loop that frees large arrays and makes them again. The memory goes back afterwards.

    glibc would return each to the kernel, whose page faults then take a sixth of a training step.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for setting in _KEEPING.items():
        libc.mallopt(*setting)
    try:
        yield
    finally:
        for setting in _USUAL.items():
            libc.mallopt(*setting)
        libc.malloc_trim(0)

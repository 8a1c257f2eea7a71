"""What this machine lets a process use."""

import os


def usable_cores() -> int:
    """A container or `taskset` may allow fewer than the machine has."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1

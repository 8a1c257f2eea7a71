"""Times a block by the clock, and notes its processor time, which other load disturbs less."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class Timed:
    seconds: float = 0.0


@contextmanager
def timed(what: str) -> Iterator[Timed]:
    """The processor time takes in the child processes that ended inside the block."""
    result, began, used = Timed(), time.perf_counter(), sum(os.times()[:4])
    yield result
    result.seconds, used = time.perf_counter() - began, sum(os.times()[:4]) - used
    print(f"   {what}: {result.seconds:.2f} s, and {used:.2f} s of processor", file=sys.stderr)

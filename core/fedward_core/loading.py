"""Loading PyTorch without the garbage collector, which would take a quarter of the time."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def loading_for_good() -> Iterator[None]:
    """For what lasts as long as the process. No later collection goes through it either."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()

"""The cores, shared out among examples in place of within each product."""

from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from threading import Thread

import torch

MAX_WORKERS = 8
"""More would queue for Python's lock."""


@contextmanager
def side_by_side() -> Iterator[Executor]:
    """One image is too little work to divide well, above all on a machine that is busy."""
    cores = torch.get_num_threads()
    workers = min(cores, MAX_WORKERS)
    pool = ThreadPoolExecutor(workers, initializer=_limit, initargs=(cores // workers, cores))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _limit(threads: int, usual: int) -> None:
    """For this thread alone."""
    # PyTorch sets a thread up at its first question, which must not come later and undo this.
    torch.get_num_threads()
    torch.set_num_threads(threads)
    # That also set what every thread yet to start would begin with.
    restoring = Thread(target=torch.set_num_threads, args=[usual])
    restoring.start()
    restoring.join()

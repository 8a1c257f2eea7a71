"""What a sweep of four heads costs on `breast`, against one study. Neither has a cache."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.support.comparison import Comparison, Setup, Skipped
from benchmarks.support.simulation import simulate

SWEEP = {"penalty": [0.1, 1, 10, 100]}


def compare(setup: Setup) -> Iterator[Comparison]:
    if setup.data is None:
        raise Skipped("It needs the task `breast`: give --data.")
    with TemporaryDirectory() as folder:
        one, four = (
            simulate(setup.data / "breast", Path(folder) / name, keys)["seconds"]
            for name, keys in (("one", {}), ("four", {"sweep": SWEEP}))
        )
    yield Comparison("A sweep of four heads", "s", four, "one study", one, at_most=1.5)

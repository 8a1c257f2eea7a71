"""Against Flower's SecAgg+ on a stock deployment, with no training: time and bytes."""

import statistics
import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from benchmarks import peers
from benchmarks.peers.environment import installed
from benchmarks.speed.flare import whole_study
from benchmarks.support.comparison import Comparison, Setup
from benchmarks.support.deployment import deployment, resnet
from tests.support.relay import Relay, relay
from tests.support.stock_flower import stock_flower

SITES = 3
ROUNDS = 2
ROUND_LIMIT_SECONDS = 900
PEER = "Flower's SecAgg+"


def compare(setup: Setup) -> Iterator[Comparison]:
    seconds, (their_up, their_down) = _theirs(installed(setup.peers))
    ours = whole_study().round_seconds
    yield Comparison("A secure, audited round", "s", ours, PEER, seconds, at_most=1 / 25)
    first, (up, down) = _our_megabytes()
    yield Comparison("Sent by a site in a round", "MB", up, PEER, their_up, at_most=0.5)
    theirs = (PEER, their_up + their_down)
    yield Comparison("Sent and received", "MB", up + down, *theirs, at_most=0.5)
    yield Comparison("The same in a study's first round, in 32 bits", "MB", sum(first), *theirs)


def _theirs(programs: Path) -> tuple[float, tuple[float, float]]:
    """For one flat array, which Flower moves fastest. It raises unless each round averages."""
    with (
        tempfile.TemporaryDirectory() as folder,
        stock_flower(Path(folder), programs) as flower,
        relay(flower.port) as counter,
    ):
        for index in range(SITES):
            flower.add_supernode(
                f"site-{index}", f"index={index}", None if index else counter.address
            )
        spans = flower.run(
            Path(peers.__file__).with_name("secagg_apps.py"),
            {"parameters": resnet()[0].size(), "sites": SITES, "rounds": ROUNDS},
            timeout=ROUNDS * ROUND_LIMIT_SECONDS,
        )
    return statistics.median(end - start for start, end in spans), _megabytes(counter, *spans[-1])


def _our_megabytes() -> list[tuple[float, float]]:
    """Up and down, in the first round and in the second."""
    with deployment(SITES) as ours, relay(ours.port) as counter:
        ours.serve()
        ours.start_idle_sites([counter.address])
        return [_megabytes(counter, *span) for span in pairwise(ours.timeline(3)[1].rounds)]


def _megabytes(counter: Relay, start: float, end: float) -> tuple[float, float]:
    return counter.up.megabytes(start, end), counter.down.megabytes(start, end)

"""A round when each site has its own link of 20 Mbit/s each way, with 50 ms of delay each way."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import pairwise

from benchmarks.support.comparison import Comparison, Setup
from benchmarks.support.deployment import deployment, resnet
from tests.support.relay import relay

BITS_A_SECOND = 20e6
DELAY_SECONDS = 0.05


def compare(setup: Setup) -> Iterator[Comparison]:
    with deployment() as ours, ExitStack() as stack:
        links = [
            stack.enter_context(relay(ours.port, bits_a_second=BITS_A_SECOND, delay=DELAY_SECONDS))
            for _ in ours.names
        ]
        ours.serve()
        ours.start_idle_sites([link.address for link in links])
        first, later = (end - start for start, end in pairwise(ours.timeline(3)[1].rounds))
    bare = 2 * 8 * resnet()[1].nbytes / BITS_A_SECOND
    work = "A round at 20 Mbit/s with 50 ms of delay"
    peer = "the weights' bare time, down and up"
    yield Comparison(work, "s", later, peer, bare)
    yield Comparison("A study's first round, in 32 bits", "s", first, peer, bare)

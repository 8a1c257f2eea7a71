"""A round when each site has its own link of 20 Mbit/s each way, with 50 ms of delay each way."""

from collections.abc import Iterator
from contextlib import ExitStack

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
        seconds = ours.timeline(2)[1].round_seconds
    bare = 2 * 8 * resnet()[1].nbytes / BITS_A_SECOND
    work = "A round at 20 Mbit/s with 50 ms of delay"
    yield Comparison(work, "s", seconds, "the weights' bare time, down and up", bare)

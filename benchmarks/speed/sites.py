"""How a round's time and the coordinator's memory grow from 3 to 30 sites, all on this machine."""

from collections.abc import Iterator

from benchmarks.support.comparison import Comparison, Setup
from benchmarks.support.deployment import deployment, resnet
from benchmarks.support.timeline import Timeline

FEW, *MORE = (3, 10, 30)
ROUNDS = 4
"""So that the median is not the first round, whose 32 bits set the peak of memory."""


def compare(setup: Setup) -> Iterator[Comparison]:
    few, upload = _timeline(FEW), resnet()[1].nbytes / 1e6
    for sites in MORE:
        run = _timeline(sites)
        seconds = (run.round_seconds, f"{FEW} sites", few.round_seconds)
        yield Comparison(f"A round with {sites} sites", "s", *seconds)
        added = (run.coordinator_mb - few.coordinator_mb) / (sites - FEW)
        work = f"Coordinator's memory for each further site, up to {sites}"
        yield Comparison(work, "MB", added, "its upload", upload, at_most=1)


def _timeline(sites: int) -> Timeline:
    with deployment(sites) as ours:
        ours.serve()
        ours.start_idle_sites()
        return ours.timeline(ROUNDS)[1]

"""Against NVIDIA FLARE: a round without training, the wait for the first, and memory."""

import json
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from benchmarks.peers import flare
from benchmarks.peers.environment import installed
from benchmarks.support.comparison import Comparison, Setup
from benchmarks.support.deployment import COORDINATOR, RESNET, Deployment, deployment
from benchmarks.support.timeline import Timeline
from fedward_client.consent.approval import approve
from fedward_client.data.study_data import read_study_data
from fedward_client.home import DataSource
from fedward_core.progress import silent
from fedward_core.study.charter import Charter
from tests.support.command import COMMAND
from tests.support.small_study import write_pictures

ROUNDS = 6
IMAGES = 40
FLARE = "FLARE, unencrypted"


def compare(setup: Setup) -> Iterator[Comparison]:
    theirs, ours = flare.run(installed(setup.peers), 3, ROUNDS), whole_study()
    seconds = (ours.round_seconds, FLARE, theirs.round_seconds)
    yield Comparison("A secure, audited round", "s", *seconds, at_most=0.33)
    memory = (ours.coordinator_mb, FLARE, theirs.coordinator_mb)
    yield Comparison("Coordinator's peak memory", "MB", *memory, at_most=0.5)
    runs, reached = launches(), theirs.rounds[0]
    for which, run in zip(("first", "next"), runs, strict=True):
        work = f"Launch to first round, the sites' {which} study"
        seconds = (run.rounds[0] - run.launched, FLARE, reached - theirs.launched)
        yield Comparison(work, "s", *seconds, at_most=0.25)
    seconds = (runs[0].rounds[0] - runs[0].submitted, FLARE, reached - theirs.submitted)
    yield Comparison("The first, once its command has built the network", "s", *seconds)


@cache
def whole_study() -> Timeline:
    with deployment() as ours:
        ours.serve()
        ours.start_idle_sites()
        request, timeline = ours.timeline(ROUNDS)
        ours.require_sound_end(request)
        return replace(timeline, coordinator_mb=ours.running.peak_mb(COORDINATOR))


def launches() -> list[Timeline]:
    """Two studies by the real commands, on images. Each site approves once it has the offer."""
    with deployment() as ours:
        data = {}
        for seed, name in enumerate(ours.names):
            folder = write_pictures(ours.output.path / f"data-{name}", seed, IMAGES, words={})
            source = DataSource(folder=folder)
            data[name] = (source, read_study_data(ours.site(name), source, RESNET, silent).digest())
        ours.serve()
        ours.start_real_sites()
        return [_launch(ours, name, data) for name in ("first", "next")]


def _launch(ours: Deployment, name: str, data: dict[str, tuple[DataSource, str]]) -> Timeline:
    file, earlier = ours.output.path / f"{name}.yaml", len(ours.store.studies())
    file.write_text(json.dumps(RESNET.model_dump(mode="json", exclude_none=True) | {"name": name}))
    launched = time.time()
    ours.running.start(name, [*COMMAND, "study", "launch", file, "--home", ours.home.path])
    request = ours.running.wait_for(lambda: ours.store.studies()[earlier:])[0].request
    for site, (source, digest) in data.items():
        offer = ours.site(site).study(request.charter).offer
        ours.running.wait_for(offer.exists)
        approve(ours.site(site), Charter.load(offer), source, digest)
    began = ours.round_began(request, 1)
    submitted = ours.home.study(request.charter).initial_weights.stat().st_mtime
    ours.store.stop(ours.view(request))
    ours.running.wait_for(lambda: all(_has_answered(ours, site, request.charter) for site in data))
    ours.wait_for_idle_sites()
    return Timeline(launched, submitted, [began], ours.running.peak_mb(COORDINATOR))


def _has_answered(ours: Deployment, site: str, charter: str) -> bool:
    return (ours.site(site).study(charter).steps / "train-0001.json").exists()

"""The commands that should answer at once, with a usual history and with ten times that."""

import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial

import urllib3

from benchmarks.support.comparison import Comparison, Setup
from benchmarks.support.deployment import Deployment, deployment, resnet
from fedward_core.training.weights import Role
from tests.support.command import COMMAND
from tests.support.in_process import LAYOUT, STUDY
from tests.support.served import HOST, free_port

HISTORIES = (3, 30)
ROUNDS = 8
REPEATS = 5
AT_ONCE_SECONDS = 0.5


def compare(setup: Setup) -> Iterator[Comparison]:
    yield Comparison("`fedward --help`", "s", _seconds(_fedward("--help")), at_most=AT_ONCE_SECONDS)
    with deployment() as ours:
        ours.serve(status_port := free_port())
        ours.start_idle_sites()
        calls = {
            "`site status`": _fedward("site", "status", "--home", ours.site(ours.names[0]).path),
            "`study status`": _fedward("study", "status", "--home", ours.home.path),
            "The status page": partial(_fetch, f"http://{HOST}:{status_port}/"),
        }
        for studies in HISTORIES:
            waits = [
                _one_study(ours, number) for number in range(len(ours.store.studies()), studies)
            ]
            for name, call in calls.items():
                work = f"{name}, after {studies} studies"
                yield Comparison(work, "s", _seconds(call), at_most=AT_ONCE_SECONDS)
            work = f"An approved study's start, after {studies} studies"
            yield Comparison(work, "s", statistics.median(waits[-REPEATS:]))


def _one_study(ours: Deployment, number: int) -> float:
    """Its record is as long as ResNet-18's, with tiny tensors. Gives the wait for round one."""
    tiny = {"shape": (1,), "role": Role.FROZEN}
    others = (tensor.model_copy(update=tiny) for tensor in resnet()[0].tensors)
    layout = LAYOUT.model_copy(update={"tensors": (*LAYOUT.tensors, *others)})
    settings = {"rounds": ROUNDS, "patience": 0, "check_labels": False}  # It has no real head.
    study = STUDY.model_copy(update=settings | {"name": f"study-{number}"})
    launched, request = time.time(), ours.launch(study, layout)
    waited = ours.round_began(request, 1) - launched
    ours.require_complete(request)
    return waited


def _fedward(*arguments: object) -> Callable[[], object]:
    return partial(subprocess.run, [*COMMAND, *arguments], capture_output=True, check=True)


def _fetch(address: str) -> None:
    if (status := urllib3.request("GET", address).status) != 200:
        raise RuntimeError(f"The status page answered {status}.")


def _seconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return statistics.median(times)

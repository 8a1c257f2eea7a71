"""fedward as it is deployed: `fedward serve` and one process a site, over TLS on loopback."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain, repeat
from pathlib import Path

from benchmarks.support.idle_site import IdleWork
from benchmarks.support.parties import Parties, site_main
from benchmarks.support.timeline import Timeline
from fedward_client.home import Policy
from fedward_core.training.weights import Layout, Weights
from fedward_server.studies.charter import initial_weights
from fedward_server.studies.store import Phase, StudyRequest
from fedward_server.studies.submit import submit
from fedward_strategies.audit.results import Check, Status
from fedward_strategies.recipes.study_file import new_study
from tests.support.command import COMMAND
from tests.support.processes import Processes
from tests.support.served import Homes

COORDINATOR = "coordinator"
RESNET = new_study(
    name="overhead",
    modality="ultrasound",
    classes=("normal", "benign", "malignant"),
    model="resnet18",
    trainable="all",
    pretrained=False,
    image_size=32,
    check_labels=False,
)


@cache
def resnet() -> tuple[Layout, Weights]:
    return initial_weights(RESNET)


class Deployment(Homes):
    def __init__(self, folder: Path, sites: int, running: Processes, parties: Parties) -> None:
        self.names = [f"site-{number:02}" for number in range(sites)]
        super().__init__(folder, self.names, Policy())
        self.running, self._parties = running, parties

    def serve(self, status_port: int = 0) -> None:
        command = [*COMMAND, "serve", "--home", self.home.path, "--status-port", status_port]
        self.running.start(COORDINATOR, command)
        self.running.wait_for(self.store.serving)

    def start_idle_sites(self, addresses: Sequence[str] = ()) -> None:
        """Each runs what `fedward site run` does, with IdleWork in place of its patients.

        `addresses` are those of relays, for as many of the sites.
        """
        for name, address in zip(self.names, chain(addresses, repeat(self.address)), strict=False):
            self._parties.start(name, site_main, self.site(name), address, IdleWork)
        self.wait_for_idle_sites()

    def start_real_sites(self) -> None:
        for name in self.names:
            home = self.site(name)
            home.member().model_copy(update={"address": self.address}).save(home.membership)
            self.running.start(name, [*COMMAND, "site", "run", "--home", home.path])
        logs = [self.output.path / f"{name}.log" for name in self.names]
        self.running.wait_for(lambda: all("PyTorch is loaded" in log.read_text() for log in logs))
        self.wait_for_idle_sites()

    def wait_for_idle_sites(self) -> None:
        self.running.wait_for(lambda: all(self.presence(n) == "connected" for n in self.names))

    def launch_resnet(self, rounds: int) -> StudyRequest:
        study = RESNET.model_copy(update={"rounds": rounds})
        request = submit(self.home, study, prepare=lambda study: resnet())
        self.approve(request, self.names)
        return request

    def round_began(self, request: StudyRequest, number: int) -> float:
        """Waits until every site holds that round's model, and gives the moment the last did.

        A site stores a request once it has verified the model, just before it works on it.
        """
        name = f"train-{number:04}.request.json"
        stored = [self.site(site).study(request.charter).steps / name for site in self.names]
        self.running.wait_for(lambda: all(map(Path.exists, stored)) or self._require_going(request))
        return max(path.stat().st_mtime for path in stored)

    def timeline(self, rounds: int) -> tuple[StudyRequest, Timeline]:
        """Launch ResNet-18 at idle sites, and follow it to the start of its last round."""
        launched, request = time.time(), self.launch_resnet(rounds)
        moments = [self.round_began(request, number) for number in range(1, rounds + 1)]
        return request, Timeline(launched, launched, moments, self.running.peak_mb(COORDINATOR))

    def require_complete(self, request: StudyRequest) -> None:
        self.running.wait_for(lambda: self.view(request).phase.has_ended)
        if self.view(request).phase != Phase.COMPLETE:
            raise self.running.failure(self.view(request).summary)

    def require_sound_end(self, request: StudyRequest) -> None:
        """The study must complete, and pass every check of the audit."""
        self.require_complete(request)
        result = self.audited(self.names[:3])
        if len(result.checks(Status.PASSED)) < len(Check):
            raise RuntimeError(result.headline)

    def _require_going(self, request: StudyRequest) -> None:
        if (view := self.view(request)).phase == Phase.FAILED:
            raise self.running.failure(view.summary)


@contextmanager
def deployment(sites: int = 3) -> Iterator[Deployment]:
    """Enrolled, with nothing running yet. It leaves no process or file behind."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Processes(Path(folder)) as running,
        Parties() as parties,
    ):
        yield Deployment(Path(folder), sites, running, parties)

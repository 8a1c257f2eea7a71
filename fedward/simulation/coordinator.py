"""Runs `fedward serve` for one simulated study, and turns what it would wait out into an error."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager

from fedward.simulation.cores import CoreShare, share_cores
from fedward.simulation.output import Output
from fedward.simulation.processes import LOOPBACK, SiteProcesses
from fedward_core.errors import FedwardError
from fedward_core.process import usable_cores
from fedward_core.protocol.ledger import Ledger
from fedward_core.protocol.messages import Code, Request
from fedward_core.study.charter import Charter, study_id
from fedward_core.study.release import copy_release
from fedward_server.protocol.session import Session, SiteRefused
from fedward_server.protocol.study_run import Outcome, StudyRun
from fedward_server.service import serve
from fedward_server.studies.listener import Listener
from fedward_server.studies.store import Phase, Presence, StudyStore, StudyView
from fedward_strategies.driver import StudyState

OnStep = Callable[[str, Request, StudyState], None]

_REFUSALS = {
    Presence.PAUSED: Code.PAUSED,
    Presence.UNAPPROVED: Code.NOT_APPROVED,
    Presence.DECLINED: Code.NOT_APPROVED,
}
"""A deployed study waits for a person to change these. A simulation has nobody at its sites."""


def run_to_the_end(
    output: Output,
    charter: Charter,
    sites: SiteProcesses,
    sizes: Mapping[str, int],
    on_step: OnStep,
) -> Outcome:
    """Run or resume a submitted study. `sizes` has each site's number of examples.

    However it ends, no process is left.
    """
    home, id_ = output.coordinator, study_id(charter.digest())
    store = StudyStore(home.path)
    view = store.study(id_)
    if view.phase.has_release and not view.status.undelivered:
        outcome = _replayed(output, charter)
    else:
        if view.phase.has_ended:
            store.resume(view)
        shares = share_cores(sizes, usable_cores(), charter.study.is_cross_fitted)
        with _logging_to_file(output), closing(sites):
            simulation = _Simulation(id_, sites, shares, on_step)
            serve(home, simulation.has_ended, LOOPBACK, 0, listener=simulation)
        outcome = simulation.outcome()
    if not charter.study.census:
        copy_release(home.study(charter.digest()).release, output.release)
    return outcome


class _Simulation(Listener):
    """Starts the sites once the server listens, and ends the server with the study."""

    wants_reports = False  # A simulation writes a fuller one, from its sites' homes.

    def __init__(
        self, id_: str, sites: SiteProcesses, shares: Mapping[str, CoreShare], on_step: OnStep
    ) -> None:
        self.has_ended = threading.Event()
        self._id = id_
        self._sites, self._shares = sites, shares
        self._on_step = on_step
        self._result: Outcome | Exception | None = None

    def listening(self, port: int) -> None:
        self._sites.start(port, self._shares)

    def tick(self, studies: Mapping[str, StudyView]) -> None:
        self._sites.require_running()
        if (view := studies.get(self._id)) is None:
            return
        if view.phase == Phase.STOPPED:
            raise FedwardError("The study was stopped.", "Run the same command to resume it.")
        for site, presence in view.status.waiting_for.items():
            if presence in _REFUSALS:
                raise SiteRefused(site, _REFUSALS[presence])

    def step(self, id_: str, title: str, request: Request, state: StudyState) -> None:
        if id_ == self._id:
            self._on_step(title, request, state)

    def ended(self, id_: str, result: Outcome | Exception) -> None:
        if id_ == self._id:
            self._result = result
            self.has_ended.set()

    def outcome(self) -> Outcome:
        if isinstance(self._result, Exception):
            raise self._result
        assert self._result is not None, "the server ends only with the study"
        return self._result


def _replayed(output: Output, charter: Charter) -> Outcome:
    """A finished study's outcome, from its stored sums. No site is needed."""
    home = output.coordinator
    with closing(Ledger(home.ledger, home.identity(), sole=True)) as ledger:
        run = StudyRun(home, Session(charter, ledger, lambda packets, needed: iter(())))
        return run.close(run.drive(lambda request, state: None))


@contextmanager
def _logging_to_file(output: Output) -> Iterator[None]:
    """The command reports a failure itself, so the server's account stays off the terminal."""
    log = logging.getLogger("fedward_server")
    with closing(logging.FileHandler(output.coordinator_log, delay=True)) as handler:
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        log.addHandler(handler)
        try:
            yield
        finally:
            log.removeHandler(handler)

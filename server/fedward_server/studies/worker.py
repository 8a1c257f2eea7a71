"""One launched study inside `fedward serve`: a thread, and its status as it goes."""

import logging
import threading
import time

from fedward_core.errors import FedwardError, explained
from fedward_core.protocol.ledger import Ledger
from fedward_core.protocol.messages import Request, require_current_protocol
from fedward_core.study.charter import Charter
from fedward_server.home import CoordinatorHome
from fedward_server.protocol.session import Session
from fedward_server.protocol.study_run import Outcome, StudyRun
from fedward_server.studies.listener import Listener
from fedward_server.studies.presence import PresenceTracker, QuorumWaitPolicy
from fedward_server.studies.queue import TrainingQueue
from fedward_server.studies.store import Phase, Presence, StudyRequest, StudyStatus, StudyView, now
from fedward_server.transport.server_app import Channel
from fedward_strategies.driver import StudyState, titles_of
from fedward_strategies.recipes import stages_of

log = logging.getLogger(__name__)

GIVE_WAY_SECONDS = 3.0
_DRAWING = threading.Lock()
"""Matplotlib's settings are global, so one study draws at a time."""


class Interrupted(BaseException):
    """The study was stopped, or the server is ending."""


class Worker(threading.Thread):
    """Runs one study from wherever it stands to its release, and keeps its status current."""

    def __init__(
        self,
        home: CoordinatorHome,
        ledger: Ledger,
        channel: Channel,
        tracker: PresenceTracker,
        queue: TrainingQueue,
        listener: Listener,
        request: StudyRequest,
        status: StudyStatus,
    ) -> None:
        super().__init__(name=f"study-{request.id}", daemon=True)
        self.request = request
        self.interrupt = threading.Event()
        self._home = home
        self._ledger = ledger
        self._channel = channel
        self._tracker = tracker
        self._queue = queue
        self._listener = listener
        self._is_late_delivery = status.phase.has_release
        self._stage = Phase.QUEUED
        self._moved_at = time.monotonic()
        self._study: StudyRun | None = None
        self._state: StudyState | None = None
        self.status = status
        """Replaced whole, so any thread may read it."""
        self._note(resumed=request.resumed, cause=None, remedy=None)
        self._enter(Phase.QUEUED)

    def run(self) -> None:
        try:
            self._listener.ended(self.request.id, self._conduct())
        except Interrupted:
            pass
        except Exception as raised:
            error = explained(
                raised,
                "Check the coordinator's disk space and permissions, then resume the study. "
                "Every finished round is kept.",
                "Report the traceback in the log of 'fedward serve'.",
            )
            is_foreseen = isinstance(raised, FedwardError | OSError)
            log.error("Study %r failed. %s", self.request.name, error, exc_info=not is_foreseen)
            self._note(cause=error.cause, remedy=error.remedy)
            if not self._is_late_delivery:
                self._end(Phase.FAILED)
            self._listener.ended(self.request.id, raised)
        finally:
            self._queue.give_way(self.request)
            self._note(waiting_for={})
            self._study = None

    def _conduct(self) -> Outcome:
        charter = Charter.load(self._home.study(self.request.charter).charter)
        require_current_protocol(charter)
        wait_policy = QuorumWaitPolicy(
            self._channel, self._tracker, charter, self.request, self._awaiting
        )
        session = Session(charter, self._ledger, wait_policy.exchange, waits_for_approval=True)
        titles = titles_of(stages_of(charter))
        study = self._study = StudyRun(self._home, session)
        self._enter(Phase.AWAITING_APPROVAL)
        study.open()
        wait_policy.is_offering = False
        self._note(approved=tuple(sorted(study.history.joined)), waiting_for={})
        self._take_turn()
        self._note(started=self.status.started or now())

        def observe(request: Request, state: StudyState) -> None:
            self._note_state(
                state,
                faults=dict(session.faults),
                step=str(request.step),
                stage_title=titles[request.step.stage],
            )
            self._take_turn()
            self._listener.step(self.request.id, titles[request.step.stage], request, state)
            if request.step not in study.history.sums:
                log.info("Study %r: %s", self.request.name, request.step)

        state = study.drive(observe)
        self._note_state(state, step=None)
        self._enter(Phase.DELIVERING)
        # A site may now train alone for comparison, which takes as long as all the rounds did.
        wait_policy.deadline_seconds = None
        if self._is_late_delivery:
            wait_policy.grace_seconds = 0
        session.faults.clear()
        outcome = study.close(state)
        undelivered = outcome.undelivered
        phase = Phase.PARTIAL if state.partial or undelivered else Phase.COMPLETE
        self._note(
            undelivered=undelivered,
            faults=dict(session.faults),
            ended=self.status.ended or now(),
        )
        self._end(phase)
        log.info("Study %r is %s.", self.request.name, phase)
        return outcome

    def _end(self, phase: Phase) -> None:
        """The report comes first, so that whoever sees that the study has ended finds it."""
        self._queue.give_way(self.request)
        status = self.status.model_copy(update={"phase": phase, "waiting_for": {}})
        if self._listener.wants_reports:
            try:
                with _DRAWING:
                    # Late, since matplotlib takes over a second to load.
                    from fedward_server.report.writing import write_study_report

                    write_study_report(self._home, StudyView(self.request, status), self._state)
            except Exception as error:  # The release matters more, and a report can be made again.
                log.error(
                    "The report of %r was not written: %s Run: fedward study report",
                    self.request.name,
                    error,
                    exc_info=not isinstance(error, FedwardError | OSError),
                )
        self.status = status

    def _take_turn(self) -> None:
        def waiting() -> None:
            self._check_interrupt()
            self._enter(Phase.QUEUED)

        self._check_interrupt()
        if not self._is_late_delivery:
            self._queue.take(self.request, self.status.started, waiting)
        self._enter(Phase.RUNNING)
        self._moved_at = time.monotonic()

    def _awaiting(self, presences: dict[str, Presence]) -> None:
        self._check_interrupt()
        assert self._study is not None
        if any(presence.will_answer for presence in presences.values()):
            self._moved_at = time.monotonic()
        is_held_up = time.monotonic() - self._moved_at > GIVE_WAY_SECONDS
        if is_held_up:
            self._queue.give_way(self.request)
        if self._stage in (Phase.RUNNING, Phase.WAITING):
            self._enter(Phase.WAITING if is_held_up else Phase.RUNNING)
        self._note(waiting_for=presences, approved=tuple(sorted(self._study.history.joined)))

    def _check_interrupt(self) -> None:
        if self.interrupt.is_set():
            raise Interrupted

    def _enter(self, phase: Phase) -> None:
        self._stage = phase
        # A finished study stays finished while a site that was away fetches its release.
        if not self._is_late_delivery:
            self._note(phase=phase)

    def _note_state(self, state: StudyState, **fields: object) -> None:
        self._state = state
        # A resumed study replays its sums from the start, which is no step back.
        # In a sweep, the losses are the chosen setting's, once there is one.
        if len(state.training_losses) >= len(self.status.training_losses):
            self._note(
                training_losses=state.training_losses,
                validation_losses=state.validation_losses,
                stopped_early=state.stopped_early,
                unfit_reasons=state.unfit_reasons,
                missed={site: len(steps) for site, steps in state.missed().items()},
                abandoned=tuple(map(str, state.abandoned)),
                **fields,
            )

    def _note(self, **fields: object) -> None:
        self.status = self.status.model_copy(update=fields)

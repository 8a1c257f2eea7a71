"""A running site's drift reports on its inbox, and the one word of them that may leave."""

import logging
import math
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime

from fedward_client.home import SiteHome, StudyFolder
from fedward_client.inference.releases import released_study
from fedward_client.protocol.gate import OutboundGate
from fedward_client.runtime.executor import TaskExecutor
from fedward_client.runtime.status import StatusWriter
from fedward_core.errors import FedwardError
from fedward_core.protocol.messages import DriftVerdict, Message
from fedward_core.records import Record

log = logging.getLogger(__name__)

RETRY_AFTER = timedelta(hours=1)


class Schedule(Record):
    format: Literal[1] = 1
    reported: AwareDatetime
    shared: Message | None = None


class ScheduledDrift:
    def __init__(
        self, home: SiteHome, executor: TaskExecutor, gate: OutboundGate, status: StatusWriter
    ) -> None:
        self._home = home
        self._executor = executor
        self._gate = gate
        self._status = status
        self._path = home.path / "drift-schedule.json"
        self._not_before = datetime.min.replace(tzinfo=UTC)
        self.shared: Message | None = None
        """What the pulse carries."""

    def tick(self, now: datetime) -> None:
        """Make a report if one is due. A fault goes into the status file, and is tried again."""
        if now < self._not_before:
            return
        try:
            self._tick(now)
        except Exception as error:
            self._status.fault(error)
            self.shared = None
            if not self._home.paused.exists():
                self._not_before = now + RETRY_AFTER

    def _tick(self, now: datetime) -> None:
        policy = self._home.policy()
        last = Schedule.load(self._path) if self._path.exists() else None
        self.shared = last.shared if last and policy.share_drift_verdict else None
        every = timedelta(days=max(1.0, policy.drift_every_days))
        if policy.drift_inbox is None or (last and now < last.reported + every):
            return
        if self._home.paused.exists() or not any(s.has_release() for s in self._home.studies()):
            return
        shared = self._report(self._home.path / policy.drift_inbox, now, every) or self.shared
        Schedule(reported=now, shared=shared).save(self._path)
        self.shared = shared

    def _report(self, inbox: Path, now: datetime, every: timedelta) -> Message | None:
        from fedward_client.drift.monitor import report_drift

        study = released_study(self._home, self._home.policy().drift_study)
        with self._executor.task():
            self._executor.clear()
            plan = _looks_per_year(study, now, every)
            findings = report_drift(
                inbox,
                self._home.path,
                plan,
                progress=self._executor.progress,
                study=study.path.name,
            )
        self._status.idle()
        log.warning("Drift report: %s. Read %s", findings.verdict, findings.report)
        if not self._home.policy().share_drift_verdict or (findings.repeated and self.shared):
            return None
        if not study.approval.exists():
            return None  # A release that the site only calibrated is none of this federation's.
        charter = study.manifest().charter.digest()
        return self._gate.share(DriftVerdict(charter=charter, verdict=findings.verdict.value))


def _looks_per_year(study: StudyFolder, now: datetime, every: timedelta) -> int:
    """A plan under which the year's remaining reports fit in what its looks so far have left."""
    from fedward_client.drift.history import Budget, DriftHistory
    from fedward_strategies.drift.budget import ALPHA, MAX_LOOKS_PER_YEAR

    now = now.astimezone()
    looks = [look for look in DriftHistory(study.drift).all() if look.time.year == now.year]
    left = ALPHA - (Budget.after(looks).false_alarm_bound if looks else 0)
    to_come = math.ceil((datetime(now.year + 1, 1, 1, tzinfo=now.tzinfo) - now) / every)
    if left < ALPHA / MAX_LOOKS_PER_YEAR:
        raise FedwardError(
            f"This year's {len(looks)} drift reports have spent its budget of false alarms.",
            "Scheduled reports go on next year. Until then, run fedward drift by hand.",
        )
    plan = max(math.ceil(timedelta(days=366) / every), math.ceil(round(to_come * ALPHA / left, 3)))
    return min(plan, MAX_LOOKS_PER_YEAR)

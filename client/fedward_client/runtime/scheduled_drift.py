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
PACS_REPORT_FILE = "last-drift-report.json"


class PacsReport(Record):
    """The last drift report of `fedward pacs`, whose verdict only the running site can share."""

    format: Literal[1] = 1
    time: AwareDatetime
    study: str
    verdict: str


class Schedule(Record):
    """When the running site last made or shared a drift report, and what it shared."""

    format: Literal[1] = 1
    reported: AwareDatetime
    shared: Message | None = None


class ScheduledDrift:
    """Reports on the drift inbox when one is due, and shares the verdict if the policy allows."""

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
        """What the heartbeat carries."""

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
        every = timedelta(days=policy.drift_every_days)
        if policy.drift_inbox is None:
            if policy.share_drift_verdict:
                self._share_pacs_verdict(last)
            return
        if last and now < last.reported + every:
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
            plan = looks_per_year(study, now, every)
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
        return self._share(study, findings.verdict.value)

    def _share_pacs_verdict(self, last: Schedule | None) -> None:
        reports = map(PacsReport.load, self._home.pacs.glob(f"*/{PACS_REPORT_FILE}"))
        report = max(reports, key=lambda each: each.time, default=None)
        if report and not (last and last.reported >= report.time):
            self.shared = self._share(self._home.study(report.study), report.verdict) or self.shared
            Schedule(reported=report.time, shared=self.shared).save(self._path)

    def _share(self, study: StudyFolder, verdict: str) -> Message | None:
        if not study.approval.exists():
            return None  # A release that the site only calibrated is none of this federation's.
        charter = study.manifest().charter.digest()
        return self._gate.share(DriftVerdict(charter=charter, verdict=verdict))


def looks_per_year(study: StudyFolder, now: datetime, every: timedelta) -> int:
    """A plan under which the year's remaining reports fit in what its checks so far have left."""
    from fedward_client.drift.history import Budget, DriftHistory
    from fedward_strategies.drift.budget import ALPHA, MAX_LOOKS_PER_YEAR

    now = now.astimezone()
    checks = [each for each in DriftHistory(study.drift).all() if each.time.year == now.year]
    left = ALPHA - (Budget.after(checks).false_alarm_bound if checks else 0)
    to_come = math.ceil((datetime(now.year + 1, 1, 1, tzinfo=now.tzinfo) - now) / every)
    if left < ALPHA / MAX_LOOKS_PER_YEAR:
        raise FedwardError(
            f"This year's {len(checks)} drift reports have spent its budget of false alarms.",
            "Scheduled reports go on next year. Until then, run fedward drift by hand.",
        )
    plan = max(math.ceil(timedelta(days=366) / every), math.ceil(round(to_come * ALPHA / left, 3)))
    return min(plan, MAX_LOOKS_PER_YEAR)

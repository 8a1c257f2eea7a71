"""The seven checks, and what came of each: passed, failed or not made."""

from collections import Counter
from dataclasses import dataclass
from enum import IntEnum, StrEnum

from fedward_core.protocol.messages import Step

COORDINATOR = "the coordinator"
"""As a party. No site's name holds a space."""


class Check(IntEnum):
    """One of the audit's seven checks."""

    SIGNATURES = 1
    CONSENT = 2
    COHORTS = 3
    UPLOADS = 4
    SUMS = 5
    REPLAY = 6
    WITNESSES = 7


_WORDING = {
    Check.SIGNATURES: ("The ledger is unbroken, and every message is signed", "ledger entries"),
    Check.CONSENT: ("Every contributor was on the roster and approved the study", "contributors"),
    Check.COHORTS: ("Every sum had enough sites, and was revealed once", "cohorts"),
    Check.UPLOADS: ("Each upload and seed is the one that its site signed", "files"),
    Check.SUMS: ("Each sum is what the uploads add up to", "sums"),
    Check.REPLAY: ("The release is what the sums give", "steps and releases"),
    Check.WITNESSES: ("Another party's record tells the same story", "shared entries"),
}


class Status(StrEnum):
    """What came of a check."""

    PASSED = "passed"
    FAILED = "failed"
    NOT_MADE = "not made"


@dataclass(frozen=True)
class Finding:
    """One fault: which check found it, where, and whose it is."""

    check: Check
    party: str
    """Who signed the faulty message, or who keeps the faulty file."""
    detail: str
    study: str | None
    step: Step | None

    def __str__(self) -> str:
        study = self.study and f"study {self.study}"
        step = f"{self.step.stage} round {self.step.round}" if self.step else None
        place = ", ".join(filter(None, (f"Check {self.check}", study, step, self.party)))
        return f"{place}: {self.detail}"


@dataclass(frozen=True)
class Verdict:
    """One check's claim, its status, and how much it examined."""

    check: Check
    claim: str
    status: Status
    detail: str


class Log:
    """Gathers every fault. A check passes only if it examined something and skipped nothing."""

    def __init__(self) -> None:
        self._findings: dict[Finding, None] = {}
        self._examined: Counter[Check] = Counter()
        self._gaps: dict[Check, dict[str, None]] = {check: {} for check in Check}
        self._notes: dict[Check, dict[str, None]] = {check: {} for check in Check}

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(sorted(self._findings, key=lambda finding: finding.check))

    def examined(self, check: Check, count: int = 1) -> None:
        self._examined[check] += count

    def skip(self, check: Check, reason: str) -> None:
        self._gaps[check][reason] = None

    def note(self, check: Check, remark: str) -> None:
        """How far a pass reaches."""
        self._notes[check][remark] = None

    def fail(
        self,
        check: Check,
        party: str,
        detail: str,
        study: str | None = None,
        step: Step | None = None,
    ) -> None:
        self._findings[Finding(check, party, detail, study, step)] = None

    def verdict(self, check: Check) -> Verdict:
        claim, unit = _WORDING[check]
        count, gaps = self._examined[check], " ".join(self._gaps[check])
        tally = f"{unit.capitalize()} checked: {count}."
        if faults := sum(finding.check == check for finding in self._findings):
            return Verdict(check, claim, Status.FAILED, f"Findings: {faults}.")
        if not count:
            return Verdict(check, claim, Status.NOT_MADE, gaps or f"There are no {unit} yet.")
        if gaps:
            return Verdict(check, claim, Status.NOT_MADE, f"Only in part. {tally} {gaps}")
        return Verdict(check, claim, Status.PASSED, " ".join((tally, *self._notes[check])))

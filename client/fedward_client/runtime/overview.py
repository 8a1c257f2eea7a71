"""How a site stands, read from its home alone. It imports little, so that it answers at once."""

from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path

from pydantic import ConfigDict

from fedward_client.home import Declining, DriftOutcome, SiteHome, StudyFolder
from fedward_client.inference.releases import in_use, monitored_studies
from fedward_client.runtime.status import Status
from fedward_core.errors import FedwardError, InputError
from fedward_core.records import Record
from fedward_core.study.charter import Charter

HEALTHY_SECONDS = 60
SHORTEST_HASH = 6


class ApprovalState(StrEnum):
    """How far a study has come at a site."""

    OFFERED = "waiting for approval"
    DECLINED = "declined"
    APPROVED = "approved"
    UNDER_WAY = "under way"
    FINISHED = "finished"


class _Ending(Record):
    """Of `protocol.participant.Ending`, whose module loads NumPy."""

    model_config = ConfigDict(extra="ignore")

    code: str | None = None
    detail: str = ""


@dataclass(frozen=True)
class StudyListing:
    """A study that was offered to a site, and its state there."""

    folder: StudyFolder
    charter: Charter
    state: ApprovalState

    @property
    def reason(self) -> str | None:
        """Why the site does not go on with the study, if it does not."""
        if self.state is ApprovalState.DECLINED:
            return Declining.load(self.folder.declined).reason
        path = self.folder.steps / "ending.json"
        if path.exists() and (ending := _Ending.load(path)).code:
            return f"This site has refused to go on ({ending.code}). {ending.detail}"
        return None

    def __str__(self) -> str:
        return f"{self.folder.path.name}  {self.charter.study.name!r}: {self.state}"


class DriftStanding(Record):
    """A release that a site monitors, and what its last drift check found."""

    study: str
    id: str
    named: bool
    """Whether the site has named it as the release in use."""
    last_check: DriftOutcome | None
    reports: Path

    def lines(self) -> list[str]:
        how = "in use" if self.named else "until another is named with: fedward site use STUDY"
        found = "Not checked yet"
        if check := self.last_check:
            verdict = check.verdict.replace("too_few", "too few patients")
            verdict += ", and the promise has failed" * check.promise_failed
            found = verdict.upper() if check.is_alarm else verdict.capitalize()
            found += f", on {check.time:%Y-%m-%d}. Reports: {self.reports}"
        return [f"Monitors     {self.id}  {self.study!r}, {how}", f"Drift        {found}"]


def drift_standing(home: SiteHome) -> list[DriftStanding]:
    named = in_use(home).named.values()
    return [
        DriftStanding(
            study=each.name,
            id=each.id,
            named=each.id in named,
            last_check=each.folder.last_drift_check(),
            reports=each.folder.drift / "reports",
        )
        for each in monitored_studies(home)
    ]


def studies_of(home: SiteHome) -> list[StudyListing]:
    return [
        StudyListing(folder, charter, _state(folder))
        for folder in home.studies()
        if (charter := folder.charter())
    ]


def find_study(home: SiteHome, wanted: str | None) -> StudyListing:
    """By name or by the start of its hash. Among several, the one that waits for approval."""
    known = studies_of(home)
    found = [
        each
        for each in known
        if wanted in (None, each.charter.study.name)
        or (len(wanted or "") >= SHORTEST_HASH and each.charter.digest().startswith(wanted or ""))
    ]
    if len(found) > 1:
        found = [each for each in found if each.state is ApprovalState.OFFERED] or found
    if len(found) == 1:
        return found[0]
    if not known:
        raise InputError(
            "No study has been offered to this site.",
            "An offer arrives once the coordinator launches a study, while the site is running.",
        )
    cause = "Several studies fit" if found else f"No study here is {wanted!r}. There are"
    raise InputError(
        "\n  ".join([f"{cause}:", *map(str, found or known)]), "Name one by the start of its hash."
    )


def read_status(home: SiteHome) -> Status:
    return Status.load(home.status) if home.status.exists() else Status()


def ill_health(status: Status) -> FedwardError | None:
    """Health is recent authenticated contact. A process that is merely up has none."""
    if status.link_fault:
        return FedwardError(status.link_fault, status.link_remedy or "Run `fedward site doctor`.")
    remedy = "Check that `fedward site run` is running, then run `fedward site doctor`."
    if status.last_contact is None:
        return FedwardError("The site has had no contact with its coordinator.", remedy)
    age = (datetime.now(UTC) - status.last_contact).total_seconds()
    if abs(age) > HEALTHY_SECONDS:
        when = f"{status.last_contact:%Y-%m-%d %H:%M:%S %Z}"
        return FedwardError(f"The last contact with the coordinator was at {when}.", remedy)
    return None


def _state(folder: StudyFolder) -> ApprovalState:
    if folder.has_release() or folder.census.exists():
        return ApprovalState.FINISHED
    if folder.declined.exists():
        return ApprovalState.DECLINED
    if folder.singled_out.exists() or not folder.approval.exists():
        return ApprovalState.OFFERED
    return ApprovalState.UNDER_WAY if folder.has_begun() else ApprovalState.APPROVED

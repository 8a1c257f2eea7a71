"""All that one drift report says. As JSON, it is the output of `fedward drift --json`."""

from pathlib import Path

from pydantic import computed_field

from fedward_client.data import Dataset
from fedward_client.drift import advice
from fedward_client.drift.causes import Cause
from fedward_client.drift.coverage import Coverage
from fedward_client.drift.looks import Budget
from fedward_client.drift.since_calibration import SinceCalibration
from fedward_core.files import encodable
from fedward_core.records import Record
from fedward_core.release import Estimate
from fedward_strategies.drift.budget import Verdict
from fedward_strategies.drift.federation import FederationDistance


class UnusualImage(Record):
    file: str
    scanner: str
    beyond: float | None
    """The share of calibration patients that are less unusual."""


class SkippedFile(Record):
    file: str
    reason: str


def skipped_files(dataset: Dataset) -> list[SkippedFile]:
    """A withdrawn patient's files are counted, and not named."""
    return [
        SkippedFile(file="(not named)", reason="withdrawn")
        if each.reason.startswith("withdrawn")
        else SkippedFile(file=encodable(each.file), reason=encodable(each.reason))
        for each in dataset.skipped
    ]


class Findings(Record):
    study: str
    study_id: str
    is_member: bool
    """False where the site took no part, and calibrated by itself."""
    verdict: Verdict
    p_value: float | None
    """None, like the effect size and the change, where either side has no patient."""
    effect_size: float | None
    patients: int
    """New ones: those that were compared."""
    reference_patients: int
    patients_left_out: int
    """Because the model was trained or calibrated on them."""
    images: int
    images_without_patient_id: int
    change: SinceCalibration | None
    federation: FederationDistance | None
    """None without a new patient."""
    coverage: Coverage | None
    """None without labels."""
    referred: Estimate | None
    unusual: tuple[UnusualImage, ...]
    budget: Budget
    repeated: bool
    """The same batch was looked at before, so this is no new look."""
    skipped: tuple[SkippedFile, ...]
    report: Path

    @property
    def causes(self) -> tuple[Cause, ...]:
        return self.change.causes if self.change else ()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        return advice.summary(self.verdict, self.reference_patients, self.patients)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def next_steps(self) -> list[str]:
        return advice.next_steps(self)

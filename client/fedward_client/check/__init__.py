"""A site's data check: counts that add up, a fix list, and a report of what the model sees."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fedward_client.check.advice import advise
from fedward_client.check.counts import Counts, count
from fedward_client.check.fix_list import write_exclusions, write_fix_list
from fedward_client.check.previews import write_previews
from fedward_client.check.report import write_report
from fedward_client.data.dataset import Notice, Skipped
from fedward_client.data.scan_folder import survey
from fedward_client.data.study_data import StudyData, taking_part
from fedward_core.errors import InputError
from fedward_core.progress import Progress, silent
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.config import Study


@dataclass(frozen=True)
class Checked:
    counts: Counts
    takes_part: Literal["with_labels", "pictures_only", "too_few"]
    skipped: list[Skipped]
    notices: list[Notice]
    report: Path
    fix_list: Path


def check_folder(
    folder: Path,
    study: Study,
    *,
    cache: Path,
    out: Path,
    site_file: Path | None = None,
    previews: Path | None = None,
    min_patients: int = MIN_PATIENTS,
    progress: Progress = silent,
) -> Checked:
    """Read the folder as a study would, and write the report and the fix list into `out`."""
    for target in (cache, out, previews):
        if target and target.resolve().is_relative_to(folder.resolve()):
            raise InputError(
                f"{target} lies inside the data folder, which fedward never writes to.",
                "Choose a place outside it.",
            )
    found = survey(folder, study, cache, progress, site_file)
    counts = count(found, study)
    part: StudyData | InputError
    try:
        part = taking_part(found.dataset, study, min_patients)
    except InputError as refusal:
        part = refusal
    checked = Checked(
        counts=counts,
        takes_part="too_few"
        if isinstance(part, InputError)
        else "pictures_only"
        if part.is_pictures_only
        else "with_labels",
        skipped=list(found.dataset.skipped),
        notices=advise(found, study, counts, part),
        report=out / "report.html",
        fix_list=out / "fix-list.csv",
    )
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_fix_list(checked.fix_list, checked.skipped, checked.notices)
    write_exclusions(out / "exclusions.yaml", found.blocking)
    write_report(checked.report, folder, study, found, counts, checked.notices)
    if previews:
        write_previews(previews, found.dataset, progress)
    return checked

"""A site's data check: counts that add up, a fix list, and a report of what the model sees."""

from collections.abc import Mapping
from pathlib import Path

from fedward_client.check.advice import advise
from fedward_client.check.counts import count
from fedward_client.check.draft import draft_site_file
from fedward_client.check.fix_list import write_exclusions, write_fix_list
from fedward_client.check.meanings import class_meanings
from fedward_client.check.previews import write_previews
from fedward_client.check.report import write_report
from fedward_client.check.result import Checked
from fedward_client.check.shortcuts import find_shortcuts
from fedward_client.data.dataset import Notice
from fedward_client.data.decoded import Reading
from fedward_client.data.labels.layout import NoHeader
from fedward_client.data.reading.reader import Reader
from fedward_client.data.scan_folder import Export, survey
from fedward_client.data.study_data import StudyData, taking_part
from fedward_client.data.withdrawn import WITHDRAWN_FILE, read_withdrawn
from fedward_core.errors import InputError
from fedward_core.files import write_atomic
from fedward_core.progress import Progress, silent
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.config import Study

__all__ = ["Checked", "check_folder"]

DRAFT_FILE = "site-draft.yaml"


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
    export = Export.at(folder, cache, site_file)

    def draft(readings: Mapping[str, Reading], *, labelled: bool) -> Path | None:
        path = out / DRAFT_FILE
        out.mkdir(mode=0o700, parents=True, exist_ok=True)
        if site_file and site_file.resolve() == path.resolve():
            return None  # A person is filling it in.
        if text := draft_site_file(folder, export, readings, study, labelled=labelled):
            write_atomic(path, text.encode(errors="backslashreplace"), private=True)
        return path if text else None

    try:
        found = survey(folder, study, cache, progress, site_file)
    except NoHeader as error:
        withdrawn = read_withdrawn(cache.with_name(WITHDRAWN_FILE)).files
        reader = Reader(study.preprocessing, cache, progress, withdrawn)
        readings = reader.read([folder / file for file in export.files])
        if path := draft(dict(zip(export.files, readings, strict=True)), labelled=False):
            raise InputError(error.cause, f"{error.remedy} A draft of one is in {path}.") from error
        raise
    counts = count(found, study)
    part: StudyData | InputError
    try:
        part = taking_part(found.dataset, study, min_patients)
    except InputError as refusal:
        part = refusal
    shortcuts = find_shortcuts(found.dataset.examples, study)
    needs_help = counts.blocking or not found.rows or counts.without_patient_id
    checked = Checked(
        counts=counts,
        takes_part="too_few"
        if isinstance(part, InputError)
        else "pictures_only"
        if part.is_pictures_only
        else "with_labels",
        refusal=Notice("", part.cause, part.remedy) if isinstance(part, InputError) else None,
        skipped=list(found.dataset.skipped),
        notices=[
            *(Notice("", shortcut.text, shortcut.remedy) for shortcut in shortcuts),
            *advise(found, study, counts, part),
        ],
        meanings=class_meanings(study, found.dataset),
        shortcuts=shortcuts,
        report=out / "report.html",
        fix_list=out / "fix-list.csv",
        draft=draft(found.readings, labelled=bool(found.rows)) if needs_help else None,
    )
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_fix_list(checked.fix_list, checked.fixes)
    write_exclusions(out / "exclusions.yaml", found.blocking, export.site)
    write_report(folder, study, found, checked)
    if previews:
        write_previews(previews, found.dataset, progress)
    return checked

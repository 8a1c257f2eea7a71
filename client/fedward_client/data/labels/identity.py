"""The one rule that says who a file's patient is, for sheets and DICOM alike.

The first that is known decides: the sheet's `patient`, the site file's `patient_from`, DICOM's
PatientID, the examination, and last the file itself.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from fedward_client.data.dataset import Notice
from fedward_client.data.decoded import Header
from fedward_client.data.labels.placeholders import real_id

_MAX_BIRTH_DATES = 2
"""Two under one id may be a typing error. More are several people."""
_CROWD_EXAMS = 10
_WILDCARDS = {"{patient}": "(?P<patient>[^/]+?)", "**": ".*", "*": "[^/]*"}


@dataclass(frozen=True)
class FileIdentity:
    """Whose one file is."""

    file: str
    header: Header
    patient: str
    has_patient_id: bool
    exam: str
    named: bool
    """Whether the sheet or the path gives the patient."""


def patient_in_path(template: str | None, file: str) -> str:
    """The id that the site file's `patient_from` finds at the end of the path, or nothing."""
    found = _compiled(template).search(file) if template else None
    return real_id(found["patient"]) if found else ""


@cache
def _compiled(template: str) -> re.Pattern[str]:
    parts = re.split(r"(\{patient\}|\*\*?)", template.replace("\\", "/").removeprefix("/"))
    body = "".join(_WILDCARDS.get(part) or re.escape(part) for part in parts)
    return re.compile(f"(?:^|/){body}$", re.IGNORECASE)


def stand_in(exam: str, file: str) -> str:
    """The name of a patient who has no id."""
    return f"exam {exam}" if exam else file


def _qualified(header: Header, *, by_issuer: bool, by_birth: bool) -> str:
    """A name for one of several people under one DICOM id."""
    issuer = f" of {header.issuer}" if by_issuer and header.issuer else ""
    born = f" born {header.birth_date}" if by_birth and header.birth_date else ""
    return f"{header.patient}{issuer}{born}"


def name_patients(
    files: Sequence[FileIdentity], *, for_prediction: bool = False
) -> tuple[list[FileIdentity], list[Notice]]:
    """Settle what only the whole folder shows.

    In a study, to split one person is the greater harm, since it leaks into the test. In
    prediction it is to join two, since one's finding is lost. There, less doubt keeps them apart.
    """
    max_births = 1 if for_prediction else _MAX_BIRTH_DATES
    by_dicom_id = defaultdict(list)
    for each in files:
        if each.header.patient:
            by_dicom_id[each.header.patient].append(each)
    changed: dict[str, FileIdentity] = {}
    notices = list(_about_placeholders(files))
    for dicom_id, theirs in by_dicom_id.items():
        rest = [each for each in theirs if not each.named]
        headers = [each.header for each in theirs]
        issuers = {header.issuer for header in headers} - {""}
        births = {header.birth_date for header in headers} - {""}
        exams = {each.exam for each in theirs} - {""}
        given = {e.patient: e.file for e in reversed(theirs) if e.named}
        if rest and (len(issuers) > 1 or len(births) > max_births):
            by_birth = len(births) > max(max_births, 0 if for_prediction else len(issuers))
            for each in rest:
                name = _qualified(each.header, by_issuer=len(issuers) > 1, by_birth=by_birth)
                changed[each.file] = replace(each, patient=name)
            what = f"{len(births)} birth dates" if by_birth else f"{len(issuers)} issuers"
            text = f"DICOM id {dicom_id} is on {len(theirs)} files with {what}: they count apart"
            notices.append(Notice(rest[0].file, text, "If that is wrong, add a 'patient' column."))
        elif (
            rest
            and not births
            and len(exams) >= _CROWD_EXAMS
            and (for_prediction or 2 * len(rest) > len(files))
        ):
            changed |= {e.file: replace(e, has_patient_id=False, patient=e.file) for e in rest}
            text = (
                f"DICOM id {dicom_id} is on {len(rest)} of {len(files)} files, in "
                f"{len(exams)} examinations, so it is taken for an anonymiser's placeholder."
            )
            notices.append(Notice("", text, "Add a 'patient' column."))
        elif given:
            # Files that the sheet leaves out take the name that it gives their DICOM patient.
            changed |= {e.file: replace(e, patient=min(given)) for e in rest}
            if len(given) > 1:
                first, second, *_ = sorted(given)
                text = f"the sheet makes several patients of DICOM id {dicom_id}: {first}, {second}"
                remedy = "The sheet is followed. If they are one person, give them one id."
                notices.append(Notice(given[second], text, remedy))
    files = [changed.get(each.file, each) for each in files]
    return _by_examination(files), notices + list(_about_crowds(files))


def _by_examination(files: Sequence[FileIdentity]) -> list[FileIdentity]:
    """A file with no id goes with the one patient of its examination, or else with the rest."""
    owners = defaultdict(set)
    for each in files:
        if each.exam and each.has_patient_id:
            owners[each.exam].add(each.patient)
    return [
        each
        if each.has_patient_id
        else replace(each, patient=min(owners[each.exam]), has_patient_id=True)
        if len(owners[each.exam]) == 1
        else replace(each, patient=stand_in(each.exam, each.file))
        for each in files
    ]


def _about_placeholders(files: Sequence[FileIdentity]) -> Iterator[Notice]:
    holders = defaultdict(list)
    for each in files:
        if each.header.placeholder and not each.named:
            holders[each.header.placeholder].append(each.header)
    for word, headers in holders.items():
        births = {header.birth_date for header in headers} - {""}
        text = (
            f"The DICOM id {word} is a placeholder. It is on {len(headers)} of {len(files)} "
            f"files{f', with {len(births)} birth dates' if len(births) > 1 else ''}."
        )
        yield Notice("", text, "Each examination counts as a patient. Add a 'patient' column.")


def _about_crowds(files: Sequence[FileIdentity]) -> Iterator[Notice]:
    by_patient = defaultdict(list)
    for each in files:
        by_patient[each.patient].append(each)
    for patient, theirs in by_patient.items():
        births = {each.header.birth_date for each in theirs} - {""}
        remedy = "They count as one person. If the id is a placeholder, leave it blank."
        if len(theirs) >= 2 * _CROWD_EXAMS and 2 * len(theirs) > len(files):
            yield Notice("", f"Patient {patient} has {len(theirs)} of {len(files)} files.", remedy)
        elif len(births) > 1:
            yield Notice(theirs[0].file, f"patient {patient} has {len(births)} birth dates", remedy)

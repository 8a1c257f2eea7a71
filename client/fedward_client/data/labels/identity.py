"""The one rule that says who a file's patient is, for sheets and DICOM alike.

The first that is known decides: the sheet's `patient`, the site file's `patient_from`, DICOM's
PatientID, the examination, and last the file itself.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from fedward_client.data.dataset import Example, Notice
from fedward_client.data.decoded import Header
from fedward_client.data.labels.placeholders import real_id

_MAX_BIRTH_DATES = 2
"""Two under one id may be a typing error. More are several people."""
_CROWD_EXAMS = 10
_WILDCARDS = {"{patient}": "(?P<patient>[^/]+?)", "**": ".*", "*": "[^/]*"}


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


def qualified(header: Header, *, by_issuer: bool, by_birth: bool) -> str:
    """A name for one of several people under one DICOM id."""
    issuer = f" of {header.issuer}" if by_issuer and header.issuer else ""
    born = f" born {header.birth_date}" if by_birth and header.birth_date else ""
    return f"{header.patient}{issuer}{born}"


def name_patients(
    examples: Sequence[Example], named: set[str]
) -> tuple[list[Example], list[Notice]]:
    """Settle what only the whole folder shows. The sheet or the path has named `named` files."""
    by_dicom_id = defaultdict(list)
    for example in examples:
        if example.picture.header.patient:
            by_dicom_id[example.picture.header.patient].append(example)
    changed: dict[str, Example] = {}
    notices = list(_about_placeholders(examples, named))
    for dicom_id, theirs in by_dicom_id.items():
        rest = [example for example in theirs if example.file not in named]
        headers = [example.picture.header for example in theirs]
        issuers = {header.issuer for header in headers} - {""}
        births = {header.birth_date for header in headers} - {""}
        exams = {example.exam for example in theirs} - {""}
        given = {e.patient: e.file for e in reversed(theirs) if e.file in named}
        if rest and (len(issuers) > 1 or len(births) > _MAX_BIRTH_DATES):
            by_birth = len(births) > max(_MAX_BIRTH_DATES, len(issuers))
            for example in rest:
                name = qualified(
                    example.picture.header, by_issuer=len(issuers) > 1, by_birth=by_birth
                )
                changed[example.file] = replace(example, patient=name)
            what = f"{len(births)} birth dates" if by_birth else f"{len(issuers)} issuers"
            text = f"DICOM id {dicom_id} is on {len(theirs)} files with {what}: they count apart"
            notices.append(Notice(rest[0].file, text, "If that is wrong, add a 'patient' column."))
        elif rest and not births and len(exams) >= _CROWD_EXAMS and 2 * len(rest) > len(examples):
            changed |= {e.file: replace(e, has_patient_id=False, patient=e.file) for e in rest}
            text = (
                f"DICOM id {dicom_id} is on {len(rest)} of {len(examples)} files, in "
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
    examples = [changed.get(example.file, example) for example in examples]
    return _by_examination(examples), notices + list(_about_crowds(examples))


def _by_examination(examples: Sequence[Example]) -> list[Example]:
    """A file with no id goes with the one patient of its examination, or else with the rest."""
    owners = defaultdict(set)
    for example in examples:
        if example.exam and example.has_patient_id:
            owners[example.exam].add(example.patient)
    return [
        example
        if example.has_patient_id
        else replace(example, patient=min(owners[example.exam]), has_patient_id=True)
        if len(owners[example.exam]) == 1
        else replace(example, patient=stand_in(example.exam, example.file))
        for example in examples
    ]


def _about_placeholders(examples: Sequence[Example], named: set[str]) -> Iterator[Notice]:
    holders = defaultdict(list)
    for example in examples:
        if example.picture.header.placeholder and example.file not in named:
            holders[example.picture.header.placeholder].append(example.picture.header)
    for word, headers in holders.items():
        births = {header.birth_date for header in headers} - {""}
        text = (
            f"The DICOM id {word} is a placeholder. It is on {len(headers)} of {len(examples)} "
            f"files{f', with {len(births)} birth dates' if len(births) > 1 else ''}."
        )
        yield Notice("", text, "Each examination counts as a patient. Add a 'patient' column.")


def _about_crowds(examples: Sequence[Example]) -> Iterator[Notice]:
    by_patient = defaultdict(list)
    for example in examples:
        by_patient[example.patient].append(example)
    for patient, theirs in by_patient.items():
        births = {example.picture.header.birth_date for example in theirs} - {""}
        remedy = "They count as one person. If the id is a placeholder, leave it blank."
        if len(theirs) >= 2 * _CROWD_EXAMS and 2 * len(theirs) > len(examples):
            yield Notice(
                "", f"Patient {patient} has {len(theirs)} of {len(examples)} files.", remedy
            )
        elif len(births) > 1:
            yield Notice(theirs[0].file, f"patient {patient} has {len(births)} birth dates", remedy)

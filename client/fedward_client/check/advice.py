"""What is no fault of a file or a row, but would weaken a study or hints at a mistake."""

from collections import defaultdict
from collections.abc import Iterator

from fedward_client.check.counts import Counts
from fedward_client.check.meanings import identity_lines
from fedward_client.data.dataset import Notice
from fedward_client.data.decoded import DOCUMENT, DRAWING
from fedward_client.data.labels.cells import is_blank
from fedward_client.data.labels.vocabulary import fold
from fedward_client.data.scan_folder import Survey
from fedward_client.data.study_data import StudyData, other_recipes
from fedward_core.errors import InputError
from fedward_core.study.config import Study
from fedward_core.study.splits import Split
from fedward_strategies.recipes import options_of

WHOLE_FOLDER = ""


def advise(
    found: Survey, study: Study, counts: Counts, part: StudyData | InputError
) -> list[Notice]:
    """`part` is what would take part, or why nothing would. The whole folder's notices lead."""
    return [
        *(Notice(WHOLE_FOLDER, *words) for words in _about_the_folder(found, study, counts, part)),
        *found.notices,
        *_about_blanks(found),
        *_about_copies(found),
        *_about_spellings(found),
        *_about_class_folders(found, study),
    ]


def _about_the_folder(
    found: Survey, study: Study, counts: Counts, part: StudyData | InputError
) -> Iterator[tuple[str, str]]:
    if not counts.used:
        return
    if not found.rows and study.task != "classification":
        column = study.target or "mask"
        yield "No sheet was found.", f"Add labels.csv, with the columns 'file' and '{column}'."
    elif not found.rows:
        yield (
            "No labels were found, so every image is unlabelled.",
            "Add labels.csv or labels.xlsx, or point at a folder with one subfolder for each of "
            f"{', '.join(study.classes)}. A site file can name another sheet, or map folder names.",
        )
    elif counts.unlabelled:
        yield (
            f"Unlabelled: {counts.unlabelled} of {counts.used} used files.",
            "Those of training patients are learnt from. Add any labels that exist."
            if options_of(study).learns_unlabelled
            else f"This study leaves them out. Add any labels that exist. {other_recipes()}",
        )
    for line in identity_lines(found.dataset.examples):
        yield line, "Add a 'patient' column, or 'patient_from' in the site file."
    examples = found.dataset.examples
    if drawings := sum(skip.reason in (DRAWING, DOCUMENT) for skip in found.dataset.skipped):
        yield (
            f"Left out as masks, logos or forms: {drawings} of {counts.files} files.",
            "The fix list names them. To use one all the same, give it a row of its own.",
        )
    tested = {example.patient for example in examples if example.split is Split.TEST}
    if tested and len(tested) == counts.patients:
        yield "Every patient is declared a test patient.", "This site will not train or calibrate."
    if isinstance(part, InputError):
        return
    if part.is_pictures_only:
        first, *rest = part.use_of_unlabelled()
        yield first, " ".join(rest)
        return
    groups = counts.classes if study.guarantee == "per-class" else [counts.labelled]
    needed = counts.calibration_needed
    short = [
        f"{group.name} (have {group.calibration_patients}, need {needed})"
        for group in groups
        if group.calibration_patients < needed
    ]
    if short:
        yield (
            f"Too few calibration patients for this site's own {study.confidence * 100:g}% "
            f"guarantee: {', '.join(short)}.",
            "The site can still take part, and leans on the federation's thresholds. "
            f"About {8 if study.is_cross_fitted else 2} new patients in 10 calibrate.",
        )


def _about_blanks(found: Survey) -> Iterator[Notice]:
    """Where other rows have a label or a patient, a blank may be an oversight."""
    has_patients = any(row.patient for row in found.rows)
    has_readers = any(row.reader is not None for row in found.rows)
    for example in found.dataset.examples:
        if not (rows := found.rows_of[example.file]):
            continue
        if example.labels is None:
            yield Notice(example.file, "its label is blank", "Fill it in if it is known.", rows)
        if has_patients and not example.has_patient_id:
            text = "its patient is blank or a placeholder"
            yield Notice(example.file, text, "Fill in the id.", rows)
        call = next(
            (cell for title, cell in example.columns.items() if fold(title) == "reader"), ""
        )
        if has_readers and example.reader is None and not is_blank(call):
            text = f"its reader's call {call[:40]!r} is no class, and is not compared"
            yield Notice(example.file, text, "Map it under 'labels' in the site file.", rows)


def _about_copies(found: Survey) -> Iterator[Notice]:
    for copies in found.copies:
        if copies.exact and copies.conflicting:
            continue  # These are skipped, and so already on the list.
        first, *others = copies.examples
        for other in others:
            text = f"a {'' if copies.exact else 'near '}duplicate of {first.file}"
            remedy = "Both are used, as one patient. Remove one if it is there by mistake."
            if other.patient != first.patient and other.has_patient_id and first.has_patient_id:
                text += f", so patients {other.patient} and {first.patient} count as one"
                remedy = "If they are two people, one of the files is in the wrong place."
            if copies.conflicting:
                text += ", with a conflicting label"
                remedy = "Look at both, and correct the label that is wrong."
            yield Notice(other.file, text, remedy, found.rows_of[other.file])


def _about_spellings(found: Survey) -> Iterator[Notice]:
    """One person under two ids could land on both sides of a split."""
    spellings = defaultdict[str, dict[str, str]](dict)
    for example in found.dataset.examples:
        if example.has_patient_id:
            spellings[fold(example.patient).lstrip("0")].setdefault(example.patient, example.file)
    for files in spellings.values():
        first, *others = files
        for other in others:
            text = f"patients '{other}' and '{first}' count as two, but differ only in spelling"
            remedy = "If they are one person, write the id one way."
            yield Notice(files[other], text, remedy, found.rows_of[files[other]])


def _about_class_folders(found: Survey, study: Study) -> Iterator[Notice]:
    classes = {fold(name): index for index, name in enumerate(study.classes)}
    for example in found.dataset.examples if found.sheets else ():
        folder = example.file.partition("/")[0]
        index = classes.get(fold(folder))
        if index is not None and example.labels is not None and index not in example.labels:
            text = f"lies in the folder '{folder}', but the sheet gives it another class"
            remedy = "The sheet's label is used. Check that it is the right one."
            yield Notice(example.file, text, remedy, found.rows_of[example.file])

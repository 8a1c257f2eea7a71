"""Drafts a site file for a folder that does not load as it is. A person finishes and adopts it."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from fedward_client.data.decoded import DecodedImage, Reading
from fedward_client.data.labels import cells
from fedward_client.data.labels.discovery import LikelySheet, likely_sheets, tables_among
from fedward_client.data.labels.identity import patient_in_path
from fedward_client.data.labels.layout import NAMING, SPELLINGS
from fedward_client.data.labels.matching import Matcher
from fedward_client.data.labels.site_file import Column
from fedward_client.data.labels.vocabulary import BadRow, Vocabulary, squeezed
from fedward_client.data.scan_folder import Export
from fedward_core.study.config import Study

TO_FILL = "?"
_MAX_WORDS = 400
_LABEL_TITLE = re.compile(
    "label|diagnos|class|grade|level|finding|patholog|result|target|^(lv)?ef$"
)
_PATIENT_TITLE = re.compile("^id$|patient(no|num|code|$)|subject|^mrn$|^pid$")
_PATIENT_PATHS = {
    "{patient}_*": r"(?i)(^|/)[^/_]+_(left|right|l|r|od|os|[234]ch)([_.][^/]*)?$",
    "{patient}/*/*": r"(?i)(^|/)(patient|subject)[^/]*\d/[^/]+/[^/]+$",
    "{patient}/*": r"(?i)(^|/)(patient|subject)[^/]*\d/[^/]+$",
}


def draft_site_file(
    folder: Path, export: Export, readings: Mapping[str, Reading], study: Study, *, labelled: bool
) -> str | None:
    """The site's present file with what it lacks, as YAML. None if nothing can be suggested.

    A meaning is never guessed: it stays `?`, which a study refuses.
    """
    site = export.site
    present = site.portable_keys()
    draft = dict(present)
    paths = export.sheets or [folder / f for f in tables_among([] if labelled else export.files)]
    sheets = list(likely_sheets(paths, Matcher(folder, readings), site.encoding))
    vocabulary = Vocabulary(study, site.labels)
    if sheets:
        best = max(sheets, key=lambda sheet: _promise(sheet, vocabulary))
        alike = [s for s in sheets if s.columns.keys() == best.columns.keys()]
        alike = [s for s in alike if _promise(s, vocabulary)[0]] or [best]
        if not export.sheets:
            draft["sheet"] = [str(sheet.path.absolute()) for sheet in alike]
        columns = {t: [cell for s in alike for cell in s.columns[t]] for t in best.columns}
        _describe(LikelySheet(best.path, columns, best.naming), vocabulary, draft)
    images = [
        f for f, r in readings.items() if isinstance(r, DecodedImage) and not r.header.patient
    ]
    has_patients = "patient" in draft.get("columns", {}) or any(
        _usual(sheet, "patient") for sheet in sheets
    )
    if not has_patients and not site.patient_from and (template := _patient_template(images)):
        draft["patient_from"] = template
    if draft == present:
        return None
    if names := draft.pop("sheet", ()):
        draft = {"sheet": names if names[1:] else names[0], **draft}
    text = yaml.safe_dump(draft, allow_unicode=True, sort_keys=False, width=1000)
    return _heading(draft, study) + text


def _heading(draft: Mapping[str, Any], study: Study) -> str:
    lines = ["A draft. Check it, then pass it with --site-file or save it as FOLDER/site.yaml."]
    if TO_FILL in draft.get("labels", {}).values():
        lines.append(f"Under labels, replace each '?' by {', '.join(study.classes)} or unlabelled.")
        lines += [f"  {name}: {meaning}" for name, meaning in study.definitions.items()]
    if "> LIMIT" in draft.get("labels", {}):
        lines.append("Replace LIMIT by the number at which the classes meet.")
    if TO_FILL in draft.get("findings", {}).values():
        lines.append("Under findings, replace each '?' by present, absent or unlabelled.")
    return "".join(f"# {' '.join(line.splitlines())}\n" for line in lines)


def _usual(sheet: LikelySheet, column: Column) -> str | None:
    return next((title for title in sheet.columns if squeezed(title) in SPELLINGS[column]), None)


def _finding_columns(sheet: LikelySheet, vocabulary: Vocabulary) -> list[str]:
    titles = [title for title in sheet.columns if vocabulary.knows(title)]
    covered = {index for title in titles for index in vocabulary.labels(title) or ()}
    return titles if len(covered) == len(vocabulary.study.classes) else []


def _label_column(sheet: LikelySheet, vocabulary: Vocabulary) -> str | None:
    """The column that holds the classes' names, or else one whose title sounds like labels."""
    varying = {
        title: words
        for title, column in sheet.columns.items()
        if title not in sheet.naming and len(words := set(column) - {""}) > 1
    }
    by_words = (
        t for t, words in varying.items() if 2 * sum(map(vocabulary.knows, words)) > len(words)
    )
    by_title = (title for title in varying if _LABEL_TITLE.search(squeezed(title)))
    only = next(iter(varying)) if len(varying) == 1 else None
    return _usual(sheet, "label") or next(by_words, None) or next(by_title, only)


def _promise(sheet: LikelySheet, vocabulary: Vocabulary) -> tuple[bool, int]:
    has_labels = _finding_columns(sheet, vocabulary) or _label_column(sheet, vocabulary)
    return bool(has_labels), len(set(sheet.columns[sheet.naming[0]]))


def _describe(sheet: LikelySheet, vocabulary: Vocabulary, draft: dict[str, Any]) -> None:
    """Add the columns, words and findings that the site file does not have yet."""
    columns = dict(draft.get("columns", {}))
    patient = next((t for t in sheet.columns if _PATIENT_TITLE.search(squeezed(t))), None)
    if not any(name in columns or _usual(sheet, name) in sheet.naming for name in NAMING):
        columns["file"] = next((t for t in sheet.naming if t != patient), sheet.naming[0])
    if patient and patient != columns.get("file") and not _usual(sheet, "patient"):
        columns.setdefault("patient", patient)
    findings = [] if _usual(sheet, "label") else _finding_columns(sheet, vocabulary)
    if findings and "label" not in columns:
        known = {*cells.USUAL_FINDINGS, *map(cells.finding_key, draft.get("findings", {}))}
        seen = {cells.finding_key(cell) for title in findings for cell in sheet.columns[title]}
        if unknown := sorted(seen - known)[:_MAX_WORDS]:
            draft["findings"] = draft.get("findings", {}) | dict.fromkeys(unknown, TO_FILL)
    else:
        label = columns.get("label") or _label_column(sheet, vocabulary) or TO_FILL
        if label != _usual(sheet, "label"):
            columns["label"] = label
        # The other eye's column has words of its own.
        either = {re.sub("left|right", "", squeezed(label))}
        titles = [t for t in sheet.columns if re.sub("left|right", "", squeezed(t)) in either]
        if words := _words([cell for t in titles for cell in sheet.columns[t]], vocabulary):
            draft["labels"] = draft.get("labels", {}) | words
    if columns:
        draft["columns"] = columns


def _words(column: Sequence[str], vocabulary: Vocabulary) -> dict[str, str]:
    unknown = []
    for word, _ in Counter(
        part.strip() for cell in column for part in cell.split("|")
    ).most_common():
        try:
            vocabulary.labels(word)
        except BadRow:
            unknown.append(word)
    with suppress(BadRow):
        numbers = [cells.number("label", word) or 0 for word in unknown]
        if len(unknown) > 10 or any(number % 1 for number in numbers):
            return {"<= LIMIT": TO_FILL, "> LIMIT": TO_FILL}
        unknown = [word for _, word in sorted(zip(numbers, unknown, strict=True))]
    return dict.fromkeys(unknown[:_MAX_WORDS], TO_FILL)


def _patient_template(images: Sequence[str]) -> str | None:
    for template, sign in _PATIENT_PATHS.items():
        fitting = [file for file in images if re.search(sign, file)]
        patients = {patient_in_path(template, file) for file in fitting}
        if len(fitting) >= 0.9 * len(images) and 1 < len(patients) < len(fitting):
            return template
    return None

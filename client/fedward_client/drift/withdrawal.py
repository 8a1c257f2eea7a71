"""Takes a withdrawn patient out of a study's drift reference and of its stored reports."""

import html
import re
from collections.abc import Iterable, Set
from dataclasses import dataclass
from pathlib import Path

from fedward_client.data.dataset import Example
from fedward_client.drift.reference import INDEX_FILE, Entry, Rows
from fedward_core.files import encodable, sha256, write_atomic
from fedward_core.study.splits import Split

REPORTS_FOLDER = "reports"

# Users' text is escaped in a page, so it can neither hold these tags nor end them early.
_FIGURE = re.compile(r'<figure data-shows="([^"]*)">.*?</figure>', re.DOTALL)
_SKIPPED_FILE = re.compile(r'<tr class="file">.*?</tr>', re.DOTALL)
_REMOVED = "Removed: the patient withdrew."


@dataclass(frozen=True)
class Forgotten:
    """What a withdrawal took out of one study's drift folder."""

    images: int
    """Taken out of the reference."""
    reports: tuple[Path, ...]
    """Those that showed the patient, and were rewritten."""


def marks_of(example: Example) -> str:
    """Hashes by which a page's image can be found again, without the page naming the patient."""
    entry = Entry.of(example, Split.TEST)
    return " ".join(sorted(map(_tag, {entry.patient, *entry.ids, example.digest})))


def is_shown(drift_folder: Path, patient: str) -> bool:
    """Whether a stored report has an image of this patient. It needs no cache."""
    wanted = _tag(encodable(patient))
    pages = _pages(drift_folder)
    tags = (found for page in pages for found in _FIGURE.findall(page.read_text("utf-8")))
    return any(wanted in each.split() for each in tags)


def forget_patient(drift_folder: Path, patient: str, files: Iterable[str] = ()) -> Forgotten:
    """`patient` is an id from the sheet or from DICOM, or the file that stands in for one.

    `files` are further names of theirs to take off the pages. Calling it again changes nothing.
    """
    names = {encodable(name) for name in (patient, *files) if name}
    rows = Rows.load(drift_folder) if (drift_folder / INDEX_FILE).exists() else None
    entries = rows.entries if rows else ()
    patient = encodable(patient)
    aliases = {each.patient for each in entries if patient in (each.patient, each.file, *each.ids)}
    theirs = [entry for entry in entries if entry.patient in aliases]
    names |= {name for entry in theirs for name in (entry.file, *entry.ids)}
    tags = {_tag(name) for name in (*names, *(entry.picture.pixel_hash for entry in theirs))}
    # The pages come first, since only the reference knows the patient's other names.
    pages = _pages(drift_folder)
    rewritten = tuple(page for page in pages if _blank(page, names, tags))
    if rows:
        # Even with nobody to take out: it clears away arrays that a crash left behind.
        rows.keeping([entry.patient not in aliases for entry in entries]).save(drift_folder)
    return Forgotten(len(theirs), rewritten)


def _pages(drift_folder: Path) -> list[Path]:
    """The drift reports, and the site's own report, which may show its best and worst cases."""
    drift_reports = (drift_folder / REPORTS_FOLDER).glob("*.html")
    return sorted([*drift_reports, *drift_folder.parent.glob("report.html")])


def _tag(name: str) -> str:
    return sha256(name.encode())[:16]


def _blank(page: Path, names: Set[str], tags: Set[str]) -> bool:
    def figure(found: re.Match[str]) -> str:
        is_theirs = tags & set(found[1].split())
        return f"<figure><figcaption>{_REMOVED}</figcaption></figure>" if is_theirs else found[0]

    def skipped_file(found: re.Match[str]) -> str:
        """An unreadable file has no patient, so it goes if any of the names is a word of it."""
        text = html.unescape(re.sub("<[^>]*>", " ", found[0]))
        is_theirs = any(re.search(rf"(?<![^\W_]){re.escape(n)}(?![^\W_])", text) for n in names)
        return f'<tr><td colspan="2">{_REMOVED}</td></tr>' if is_theirs else found[0]

    before = page.read_text("utf-8")
    after = _SKIPPED_FILE.sub(skipped_file, _FIGURE.sub(figure, before))
    if after != before:
        write_atomic(page, after, private=True)
    return after != before

"""Everything that can be said about a site's folder, without stopping at the first problem."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fedward_client.data.dataset import Dataset, Example, Notice, Skipped
from fedward_client.data.decoded import (
    CHECK_ACCESS,
    MASK,
    WITHDRAWN,
    DecodedImage,
    DecodeFailure,
    Reading,
)
from fedward_client.data.duplicates import exact_copies, join_patients, near_copies, not_one_person
from fedward_client.data.labels.discovery import likely_sheets, tables_among
from fedward_client.data.labels.folders import class_folders, folder_splits
from fedward_client.data.labels.join import EXCLUDED, Labelled, Labeller
from fedward_client.data.labels.matching import Exclusions, Matcher
from fedward_client.data.labels.outlines import add_outlines, mask_files
from fedward_client.data.labels.relevance import irrelevant_files
from fedward_client.data.labels.sheet import SHEET_NAMES, Purpose, Row, read_sheet
from fedward_client.data.labels.site_file import SITE_FILE_NAMES, SiteFile, read_site_file
from fedward_client.data.labels.vocabulary import Vocabulary
from fedward_client.data.pin import Pin, row_key
from fedward_client.data.reading.cache import open_cache
from fedward_client.data.reading.reader import Reader
from fedward_client.data.splitting import split_faults
from fedward_client.data.walk import walk
from fedward_client.data.withdrawn import WITHDRAWN_FILE, Withdrawn, read_withdrawn
from fedward_client.recipes import site_part
from fedward_client.tasks import task_part
from fedward_core.errors import InputError
from fedward_core.files import encodable
from fedward_core.progress import Progress
from fedward_core.study.config import Study


@dataclass(frozen=True)
class Copies:
    """Examples that are one image, to the pixel or saved again."""

    examples: Sequence[Example]
    """With the patients that they had before being joined."""
    exact: bool

    @property
    def conflicting(self) -> bool:
        return len({example.labels for example in self.examples} - {None}) > 1


@dataclass(frozen=True)
class Survey:
    """A folder as a study reads it, with all that a data check tells about it."""

    dataset: Dataset
    readings: Mapping[str, Reading]
    """Of all files but the sheets and the site file. Each is used or skipped."""
    sheets: Sequence[Path]
    rows: Sequence[Row]
    rows_of: dict[str, tuple[int, ...]]
    covering: Mapping[str, Sequence[Row]]
    """For each file, the rows that are about it."""
    notices: Sequence[Notice]
    copies: Sequence[Copies]

    @property
    def blocking(self) -> list[Skipped]:
        return [skip for skip in self.dataset.skipped if skip.blocking]


@dataclass(frozen=True)
class Export:
    """A folder's files, before any is opened, and the site file and sheets that describe them."""

    files: list[str]
    closed: Mapping[str, str]
    site: SiteFile
    sheets: list[Path]

    @classmethod
    def at(cls, folder: Path, cache: Path | None, site_file: Path | None = None) -> "Export":
        listing = walk(folder, leave_out=cache)
        site_file = site_file or _only(folder, listing.files, SITE_FILE_NAMES)
        site = read_site_file(site_file)
        usual = None if site.sheet else _only(folder, listing.files, SHEET_NAMES)
        sheets = [usual] if usual else list(map(Path, site.sheet))
        own = {os.path.abspath(path) for path in (*sheets, site_file) if path}  # noqa: PTH100
        root = os.path.abspath(folder)  # noqa: PTH100
        files = [file for file in listing.files if f"{root}/{file}" not in own]
        return cls(files, listing.closed, site, sheets)

    def rows(self, vocabulary: Vocabulary | None, purpose: Purpose) -> list[Row]:
        labelling = vocabulary and task_part(vocabulary.study, "labelling")
        read_one = labelling.read_sheet if labelling else read_sheet
        read = (read_one(sheet, self.site, vocabulary, purpose) for sheet in self.sheets)
        return [row for rows in read for row in rows]


def survey(
    folder: Path,
    study: Study,
    cache: Path,
    progress: Progress,
    site_file: Path | None = None,
    *,
    needs_labels: bool = True,
    pin: Pin | None = None,
) -> Survey:
    """Under a `pin`, files and rows that it does not hold are passed over unread."""
    export, root = Export.at(folder, cache, site_file), folder.absolute()
    site, files = export.site, [file for file in export.files if not pin or pin.holds(file)]
    # Segmentation and regression take their labels from other columns than `label`.
    labelling = task_part(study, "labelling")
    vocabulary = Vocabulary(study, {} if labelling else site.labels)
    # The sheet comes first, so that a fault in it is told before an hour of decoding.
    rows = export.rows(vocabulary, "study" if needs_labels else "drift")
    rows = pin.rows_among(rows) if pin else rows
    if not files and not pin:
        raise InputError(
            f"The folder {folder} is empty: it holds no images or clips.",
            "Check the path, and that the export is mounted there.",
        )
    # It is looked for beside the cache, so that no reader of a site's home can overlook it.
    withdrawn = read_withdrawn(cache.with_name(WITHDRAWN_FILE))
    reader = Reader(study.preprocessing, cache, progress, withdrawn.files)
    masks = mask_files(folder, files, rows)
    readings: dict[str, Reading] = dict.fromkeys(files, MASK)
    images = sorted(readings.keys() - masks.values())
    readings |= zip(images, reader.read([root / file for file in images]), strict=True)
    readings |= {n: DecodeFailure(reason=r, remedy=CHECK_ACCESS) for n, r in export.closed.items()}
    irrelevant = irrelevant_files(readings, study.modality)
    if not (export.sheets or labelling):
        rows = class_folders(readings.keys() - irrelevant.keys(), vocabulary)

    labeller = Labeller(vocabulary, Exclusions(site.exclude), irrelevant, site.patient_from)
    labelled = labeller.label(folder, readings, rows)
    _add_key_frames(labelled, root, reader)
    copies = _settle_copies(labelled, vocabulary)
    gone = _take_out(withdrawn, labelled, readings, cache)
    if labelling:
        labelling.label(labelled, study, root, masks, reader)
    elif needs_labels:
        add_outlines(labelled, root, masks, reader)
    if needs_labels:
        _settle_splits(labelled, study, from_folders=site.columns.get("split") != "")
        if not rows and not pin:
            _name_unread_sheets(labelled, folder, readings, site)
        if prepare_data := site_part(study.recipe, "prepare_data"):
            prepare_data(labelled, study, root, reader, site)
    copies = [group for group in copies if gone.isdisjoint(e.file for e in group.examples)]
    skipped = sorted([*labelled.skipped, *labelled.unmatched], key=lambda s: (s.rows[:1], s.file))
    others = {encodable(skip.file) for skip in labelled.skipped}
    own_pin = Pin(others=frozenset(others), rows=frozenset(map(row_key, rows)))
    dataset = Dataset([], skipped, cache, root, site_words=vocabulary.site_words, pin=own_pin)
    return Survey(
        dataset=dataset.with_examples(labelled.examples),
        readings=readings,
        sheets=export.sheets,
        rows=rows,
        rows_of=labelled.rows_of,
        covering=labelled.covering,
        notices=labelled.notices,
        copies=copies,
    )


def _name_unread_sheets(
    labelled: Labelled, folder: Path, readings: Mapping[str, Reading], site: SiteFile
) -> None:
    """In a folder with no labels, a table that names its images probably holds them."""
    tables = tables_among(skip.file for skip in labelled.skipped if skip.reason != EXCLUDED)
    found = likely_sheets((folder / f for f in tables), Matcher(folder, readings), site.encoding)
    likely = {sheet.path for sheet in found}
    reason = "probably the sheet, since it names the images, but it is not read"
    remedy = "Name it with 'sheet' in the site file. `fedward check` drafts one."
    labelled.skipped = [
        Skipped(skip.file, reason, remedy, blocking=True) if folder / skip.file in likely else skip
        for skip in labelled.skipped
    ]


def _only(folder: Path, files: Iterable[str], names: Sequence[str]) -> Path | None:
    found = [file for file in files if file.casefold() in names]
    if len(found) > 1:
        raise InputError(
            f"{folder} holds both {found[0]} and {found[1]}.",
            "Keep only the one that is current. A site file can also choose a sheet, with 'sheet'.",
        )
    return folder / found[0] if found else None


def _add_key_frames(labelled: Labelled, folder: Path, reader: Reader) -> None:
    """Key frames are kept beside the sampled ones, so that a sheet never changes those."""
    wanted = labelled.key_frames
    if not wanted:
        return
    found = reader.read([folder / file for file in wanted], list(wanted.values()))
    readings = dict(zip(wanted, found, strict=True))
    examples, labelled.examples = labelled.examples, []
    for example in examples:
        reading = readings.get(example.file)
        if isinstance(reading, DecodeFailure):
            rows = labelled.rows_of[example.file]
            skip = Skipped(example.file, reading.reason, reading.remedy, rows, True)
            labelled.skipped.append(skip)
        else:
            labelled.examples.append(replace(example, key_picture=reading))


def _settle_splits(labelled: Labelled, study: Study, *, from_folders: bool) -> None:
    """Folders declare splits where no row does. A patient on two sides must be fixed."""
    examples = labelled.examples
    if from_folders and not any(example.split for example in examples):
        declared = folder_splits(e.file for e in examples if e.labels is not None)
        examples = [
            replace(e, split=declared[e.file]) if e.file in declared else e for e in examples
        ]
    faults = {
        example.file: Skipped(example.file, reason, remedy, labelled.rows_of[example.file], True)
        for example, reason, remedy in split_faults(examples, study)
    }
    labelled.examples = [example for example in examples if example.file not in faults]
    labelled.skipped += faults.values()


def _take_out(
    withdrawn: Withdrawn, labelled: Labelled, readings: Mapping[str, Reading], cache: Path
) -> set[str]:
    """Skip and erase withdrawn patients' new files, and note whose the others are."""
    examples = labelled.examples
    patients = {example.patient for example in examples if example.ids & withdrawn.ids}
    gone = [example for example in examples if example.patient in patients]
    labelled.examples = [example for example in examples if example.patient not in patients]
    # A skipped file, such as a scanned form, may have pixels in the cache too.
    skipped = [
        (reading.source, row.patient)
        for skip in labelled.skipped
        if isinstance(reading := readings[skip.file], DecodedImage)
        for row in labelled.covering[skip.file]
        if row.patient
    ]
    labelled.skipped += [
        Skipped(e.file, WITHDRAWN.reason, rows=labelled.rows_of[e.file]) for e in gone
    ]
    with open_cache(cache) as index:
        if withdrawn.ids:
            theirs = {source for source, patient in skipped if patient in withdrawn.ids}
            index.forget(withdrawn.ids, theirs | {example.picture.source for example in gone})
        # One that is also another patient's example, as a misfiled copy is, stays theirs.
        used = {example.picture.source for example in examples}
        index.keep_owners(each for each in skipped if each[0] not in used)
        index.keep_owners(
            (example.picture.source, patient)
            for example in labelled.examples
            for patient in example.ids - {example.picture.header.patient}
        )
    return {example.file for example in gone}


def _settle_copies(labelled: Labelled, vocabulary: Vocabulary) -> list[Copies]:
    """Put copies under one patient, where they count once and cannot straddle a split.

    Exact copies with conflicting labels are skipped. Near copies may differ in truth, as
    neighbouring frames of one examination do, so they are always kept.
    """
    copies = [Copies(group, exact=True) for group in exact_copies(labelled.examples)]
    distinct = list({example.digest: example for example in labelled.examples}.values())
    copies += [Copies(pair, exact=False) for pair in near_copies(distinct)]
    nobodys = not_one_person([group.examples for group in copies])
    left = {example.digest for example in labelled.examples if example.file not in nobodys}
    remedy = "Find out whose it is, and remove it from the other patients."
    dropped = {
        e.file: Skipped(
            e.file,
            nobodys[e.file],
            remedy,
            labelled.rows_of[e.file],
            blocking=e.labels is not None and e.file in labelled.direct and e.digest not in left,
        )
        for e in labelled.examples
        if e.file in nobodys
    }
    copies = [
        group for group in copies if nobodys.keys().isdisjoint(e.file for e in group.examples)
    ]
    for group in (group for group in copies if group.exact and group.conflicting):
        by_label = {e.labels: e for e in group.examples if e.labels is not None}
        for example in (e for e in group.examples if e.labels is not None):
            rival = next(other for label, other in by_label.items() if label != example.labels)
            dropped[example.file] = Skipped(
                example.file,
                f"a duplicate of {rival.file} with a conflicting label: "
                f"{vocabulary.name(example.labels)} here, {vocabulary.name(rival.labels)} there",
                "Find out which label is right, and correct the other.",
                labelled.rows_of[example.file],
                blocking=True,
            )
    examples = [example for example in labelled.examples if example.file not in dropped]
    labelled.examples = join_patients(examples, (group.examples for group in copies))
    labelled.skipped += dropped.values()
    return copies

"""Everything that can be said about a site's folder, without stopping at the first problem."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fedward_client.data.cache import open_cache
from fedward_client.data.dataset import Dataset, Example, Notice, Skipped
from fedward_client.data.decoded import CHECK_ACCESS, MASK, WITHDRAWN, DecodeFailure, Reading
from fedward_client.data.duplicates import exact_copies, join_patients, near_copies
from fedward_client.data.labels.folders import class_folders, folder_splits
from fedward_client.data.labels.join import Labelled, Labeller
from fedward_client.data.labels.matching import path_key
from fedward_client.data.labels.outlines import add_outlines, mask_files
from fedward_client.data.labels.sheet import SHEET_NAMES, Purpose, Row, read_sheet
from fedward_client.data.labels.site_file import SITE_FILE_NAMES, read_site_file
from fedward_client.data.labels.vocabulary import Vocabulary
from fedward_client.data.reader import Reader
from fedward_client.data.splitting import split_faults
from fedward_client.data.walk import walk
from fedward_client.data.withdrawn import WITHDRAWN_FILE, Withdrawn, read_withdrawn
from fedward_client.recipes import site_part
from fedward_core.errors import InputError
from fedward_core.progress import Progress
from fedward_core.study.config import Study


@dataclass(frozen=True)
class Copies:
    examples: Sequence[Example]
    """With the patients that they had before being joined."""
    exact: bool

    @property
    def conflicting(self) -> bool:
        return len({example.labels for example in self.examples} - {None}) > 1


@dataclass(frozen=True)
class Survey:
    dataset: Dataset
    files: int
    """All but the sheet and the site file. Each is used or skipped."""
    sheet: Path | None
    rows: Sequence[Row]
    rows_of: dict[str, tuple[int, ...]]
    unmatched: Sequence[Skipped]
    """The skips that are rows rather than files."""
    notices: Sequence[Notice]
    copies: Sequence[Copies]

    @property
    def blocking(self) -> list[Skipped]:
        return [skip for skip in self.dataset.skipped if skip.blocking]


def survey(
    folder: Path,
    study: Study,
    cache: Path,
    progress: Progress,
    site_file: Path | None = None,
    *,
    needs_labels: bool = True,
) -> Survey:
    purpose: Purpose = "study" if needs_labels else "drift"
    listing = walk(folder, leave_out=cache)
    site_file = site_file or only_one(folder, listing.files, SITE_FILE_NAMES)
    site = read_site_file(site_file)
    vocabulary = Vocabulary(study, site.labels)
    sheet = Path(site.sheet) if site.sheet else only_one(folder, listing.files, SHEET_NAMES)
    # The sheet comes first, so that a fault in it is told before an hour of decoding.
    rows = read_sheet(sheet, site, vocabulary, purpose) if sheet else []

    own = {path.absolute() for path in (sheet, site_file) if path}
    root = folder.absolute()
    paths = {file: path for file in listing.files if (path := root / file) not in own}
    if not paths:
        raise InputError(
            f"The folder {folder} is empty: it holds no images or clips.",
            "Check the path, and that the export is mounted there.",
        )
    # It is looked for beside the cache, so that no reader of a site's home can overlook it.
    withdrawn = read_withdrawn(cache.with_name(WITHDRAWN_FILE))
    reader = Reader(study.preprocessing, cache, progress, withdrawn.files)
    masks = mask_files(folder, paths, rows)
    readings: dict[str, Reading] = dict.fromkeys(paths, MASK)
    images = sorted(paths.keys() - masks.values())
    readings |= zip(images, reader.read([paths[file] for file in images]), strict=True)
    readings |= {
        name: DecodeFailure(reason=reason, remedy=CHECK_ACCESS)
        for name, reason in listing.closed.items()
    }
    if not sheet:
        rows = class_folders(readings, vocabulary)

    labeller = Labeller(study.modality, vocabulary, frozenset(map(path_key, site.exclude)))
    labelled = labeller.label(folder, readings, rows)
    _add_key_frames(labelled, root, reader)
    copies = _settle_copies(labelled, vocabulary)
    gone = _take_out(withdrawn, labelled, cache)
    if needs_labels:
        add_outlines(labelled, root, masks, reader)
        _settle_splits(labelled, study, from_folders=site.columns.get("split") != "")
    if needs_labels and (prepare_data := site_part(study.recipe, "prepare_data")):
        prepare_data(labelled, study, root, reader, site)
    copies = [group for group in copies if gone.isdisjoint(e.file for e in group.examples)]
    skipped = sorted([*labelled.skipped, *labelled.unmatched], key=lambda s: (s.rows[:1], s.file))
    return Survey(
        dataset=Dataset(labelled.examples, skipped, cache, root),
        files=len(readings),
        sheet=sheet,
        rows=rows,
        rows_of=labelled.rows_of,
        unmatched=labelled.unmatched,
        notices=labelled.notices,
        copies=copies,
    )


def only_one(folder: Path, files: Iterable[str], names: Sequence[str]) -> Path | None:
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


def _take_out(withdrawn: Withdrawn, labelled: Labelled, cache: Path) -> set[str]:
    """Skip and erase withdrawn patients' new files, and note whose the others are."""
    examples = labelled.examples
    patients = {example.patient for example in examples if example.ids & withdrawn.ids}
    gone = [example for example in examples if example.patient in patients]
    labelled.examples = [example for example in examples if example.patient not in patients]
    labelled.skipped += [
        Skipped(e.file, WITHDRAWN.reason, rows=labelled.rows_of[e.file]) for e in gone
    ]
    with open_cache(cache) as index:
        if withdrawn.ids:
            index.forget(withdrawn.ids, {example.picture.source for example in gone})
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
    dropped: dict[str, Skipped] = {}
    for group in (group for group in copies if group.conflicting):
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
    distinct = list({example.digest: example for example in examples}.values())
    copies += [Copies(pair, exact=False) for pair in near_copies(distinct)]
    labelled.examples = join_patients(examples, (group.examples for group in copies))
    labelled.skipped += dropped.values()
    return copies

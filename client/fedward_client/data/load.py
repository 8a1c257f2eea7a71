"""The three ways in: for a study, for a drift report, and for prediction."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fedward_client.data.dataset import Dataset, Example, Skipped, Unreadable
from fedward_client.data.decoded import MASK, DecodedImage, DecodeFailure, Reading
from fedward_client.data.labels.join import foreign
from fedward_client.data.labels.matching import Matcher
from fedward_client.data.labels.outlines import mask_files
from fedward_client.data.labels.sheet import SHEET_NAMES, Row, read_sheet
from fedward_client.data.labels.site_file import SITE_FILE_NAMES, read_site_file
from fedward_client.data.labels.vocabulary import BadRow
from fedward_client.data.reader import Reader
from fedward_client.data.scan_folder import only_one, survey
from fedward_client.data.walk import walk
from fedward_core.errors import InputError
from fedward_core.progress import Progress, silent
from fedward_core.study.config import Preprocessing, Study

_SHOWN = 10


def load_site(
    folder: Path,
    study: Study,
    cache: Path,
    progress: Progress = silent,
    *,
    site_file: Path | None = None,
) -> Dataset:
    """A site's data for a study. It refuses to lose a label that the site has not given up."""
    found = survey(folder, study, cache, progress, site_file)
    if blocking := found.blocking:
        raise InputError(
            f"Labelled data in {folder} cannot be used:\n{listed(blocking)}",
            f"{blocking[0].remedy} `fedward check` writes the whole fix list. To go on without "
            "a file or a row, list it under 'exclude' in the site file.",
        )
    if not found.dataset.examples:
        raise InputError(
            f"{folder} holds no usable image or clip:\n{listed(found.dataset.skipped)}",
            "Check the path. `fedward check` gives the reason for every file.",
        )
    return found.dataset


def load_batch(
    folder: Path,
    study: Study,
    cache: Path,
    progress: Progress = silent,
    *,
    site_file: Path | None = None,
) -> Dataset:
    """Recent data for a drift report: labels are optional, and unusable files are skipped."""
    return survey(folder, study, cache, progress, site_file, needs_labels=False).dataset


def load_inputs(
    paths: Sequence[Path], preprocessing: Preprocessing, cache: Path, progress: Progress = silent
) -> Dataset:
    """Every image in the given files and folders, for prediction.

    A folder's sheet gives patients, examinations, views and phases. Its labels are not read, and
    the masks that it names are left out.
    """
    if missing := [str(path) for path in paths if not path.exists()]:
        raise InputError(f"There is no file or folder {', '.join(missing)}.", "Check the path.")
    reader = Reader(preprocessing, cache, progress)
    loose = [path for path in paths if not path.is_dir()]
    readings: dict[str, Reading] = {}
    alone = dict(zip(loose, reader.read(loose), strict=True))
    described: dict[str, Row] = {}
    folders_of = defaultdict[str, set[Path]](set)
    for path in paths:
        if path in alone:
            readings[path.as_posix()] = alone[path]
            continue
        found, rows = _read_folder(path, reader)
        readings |= {(path / file).as_posix(): reading for file, reading in found.items()}
        for file, row in rows.items():
            described[(path / file).as_posix()] = replace(row, name=path.as_posix())
            folders_of[row.patient or row.exam].add(path)

    examples, skipped, unreadable = [], [], []
    for file, reading in readings.items():
        header, row = reading.header, described.get(file, Row(None, ""))
        # Two sheets may both number their patients from 1.
        shared = len(folders_of.get(row.patient or row.exam, ())) > 1
        named = f"{row.name}/{row.patient}" if shared and row.patient else row.patient
        named = named or header.patient
        exam = f"{row.name}/{row.exam}" if shared and row.exam and not row.patient else row.exam
        exam = exam or header.study_uid or header.accession
        patient = named or (f"exam {exam}" if exam else file)
        if isinstance(reading, DecodedImage):
            example = replace(
                Example.unlabelled(file, reading),
                patient=patient,
                has_patient_id=bool(named),
                exam=exam,
                view=row.view,
                phase=row.phase,
                not_assessable=foreign(header, preprocessing.modality),
            )
            examples.append(example)
            continue
        skipped.append(Skipped(file, reading.reason))
        if not reading.harmless:
            unreadable.append(Unreadable(file, reading.reason, patient, exam))
    return Dataset(examples, skipped, cache, unreadable=unreadable)


def _read_folder(folder: Path, reader: Reader) -> tuple[dict[str, Reading], dict[str, Row]]:
    """Each file's reading, and the first row of the folder's sheet that covers it."""
    listing = walk(folder, leave_out=reader.cache)
    site_file = only_one(folder, listing.files, SITE_FILE_NAMES)
    site = read_site_file(site_file)
    sheet = Path(site.sheet) if site.sheet else only_one(folder, listing.files, SHEET_NAMES)
    rows = read_sheet(sheet, site, None, "prediction") if sheet else []
    files = [file for file in listing.files if folder / file not in (sheet, site_file)]
    readings: dict[str, Reading] = dict.fromkeys(files, MASK)
    images = sorted(set(files) - set(mask_files(folder, files, rows).values()))
    readings |= zip(images, reader.read([folder / file for file in images]), strict=True)
    readings |= {name: DecodeFailure(reason=why) for name, why in listing.closed.items()}
    matcher, described = Matcher(folder, readings), dict[str, Row]()
    for row in rows:
        with suppress(BadRow):
            for file in matcher.match(row).files:
                described.setdefault(file, row)
    return readings, described


def listed(skipped: Sequence[Skipped]) -> str:
    """The first few, a line each, for an error message."""
    lines = [f"  {skip}" for skip in skipped[:_SHOWN]]
    if len(skipped) > _SHOWN:
        lines.append(f"  and {len(skipped) - _SHOWN} more")
    return "\n".join(lines)

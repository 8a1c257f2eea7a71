"""A bundle: a home's evidence, and nothing else from it, for handing to an auditor."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from fedward_core.errors import InputError
from fedward_core.protocol.ledger import head_file
from fedward_core.protocol.messages import Reveal
from fedward_core.records import Record
from fedward_core.study.release import RELEASE_FILES
from fedward_strategies.audit.record import PartyRecord
from fedward_strategies.audit.results import Log
from fedward_strategies.audit.safe_read import load_small
from fedward_strategies.audit.transcript import Transcript
from fedward_strategies.evidence import StudyFiles

BUNDLE_FILE = "bundle.json"


class Bundle(Record):
    """Unsigned, because all that it can do is turn a check into one that was not made."""

    format: Literal[1] = 1
    full: bool


def leaves_out_bulk(folder: Path) -> bool:
    bundle = load_small(Bundle, folder / BUNDLE_FILE)
    return bundle is not None and not bundle.full


def export(home: Path, target: Path, *, full: bool = False) -> None:
    """Copy the ledger, charters and releases; if `full`, also all that gives the sums."""
    require_outside(target, home)
    if target.exists():
        raise InputError(f"{target} already exists.", "Name a new folder for the bundle.")
    record = PartyRecord(home, Log())
    if full and (not record.is_coordinators or leaves_out_bulk(home)):
        raise InputError(
            f"{home} holds no uploads or seeds.",
            "Leave --full out, or export the coordinator's home.",
        )
    # Files are named one by one, so whatever else a home comes to hold stays out.
    paths = [head_file(record.ledger), record.ledger]
    for study in record.studies.values():
        files = record.files(study)
        paths += [files.charter, files.base, *(files.release / name for name in RELEASE_FILES)]
        if full:
            paths += [files.initial_weights, *map(files.total, study.steps)]
            paths += uploads_and_seeds(study, files)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        draft = Path(scratch) / "bundle"
        draft.mkdir(mode=0o700 if full else 0o777)
        for path in filter(Path.is_file, paths):
            _copy(path, draft / path.relative_to(home))
        Bundle(full=full).save(draft / BUNDLE_FILE)
        draft.rename(target)


def uploads_and_seeds(study: Transcript, files: StudyFiles) -> Iterator[Path]:
    for step in study.steps:
        for site in {site for reveal in study.bodies(Reveal, step) for site in reveal.uploads}:
            yield files.upload(step, site)
            yield files.seed(step, site)


def require_outside(output: Path, *records: Path) -> None:
    for record in records:
        if output.resolve().is_relative_to(record.resolve()):
            raise InputError(
                f"{output} lies inside {record}, and an audit never writes into what it reads.",
                "Choose a place outside it.",
            )


def _copy(source: Path, target: Path) -> None:
    if source.is_symlink():
        raise InputError(
            f"{source} is a link, which could lead to a key or to patient data.",
            "Put the file itself there.",
        )
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)

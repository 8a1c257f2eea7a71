"""The three ways in: for a study, for a drift report, and for prediction."""

from collections.abc import Sequence
from pathlib import Path

from fedward_client.data.dataset import Dataset, Example, Skipped
from fedward_client.data.decoded import DecodedImage
from fedward_client.data.reader import Reader
from fedward_client.data.scan_folder import survey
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
    """Every readable picture in the given files and folders, for prediction."""
    files, skipped = [], []
    for path in paths:
        if path.is_dir():
            listing = walk(path, leave_out=cache)
            files += [path / file for file in listing.files]
            skipped += [Skipped((path / n).as_posix(), why) for n, why in listing.closed.items()]
        elif path.exists():
            files.append(path)
        else:
            raise InputError(f"There is no file or folder {path}.", "Check the path.")
    examples = []
    readings = Reader(preprocessing, cache, progress).read(files)
    for file, reading in zip(files, readings, strict=True):
        if isinstance(reading, DecodedImage):
            examples.append(Example.unlabelled(file.as_posix(), reading))
        else:
            skipped.append(Skipped(file.as_posix(), reading.reason))
    return Dataset(examples, skipped, cache)


def listed(skipped: Sequence[Skipped]) -> str:
    """The first few, a line each, for an error message."""
    lines = [f"  {skip}" for skip in skipped[:_SHOWN]]
    if len(skipped) > _SHOWN:
        lines.append(f"  and {len(skipped) - _SHOWN} more")
    return "\n".join(lines)

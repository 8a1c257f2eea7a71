"""Loads a folder for a study, for a drift report or for prediction."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from fedward_client.data.dataset import Dataset, Skipped
from fedward_client.data.decoded import WITHDRAWN
from fedward_client.data.inputs import Inputs
from fedward_client.data.pin import Pin
from fedward_client.data.reading.reader import Reader
from fedward_client.data.scan_folder import survey
from fedward_core.errors import InputError
from fedward_core.files import encodable
from fedward_core.progress import Progress, silent
from fedward_core.study.config import Preprocessing, Study
from fedward_strategies.recipes import options_of

_SHOWN = 10
_CHUNK = 256


def load_site(
    folder: Path,
    study: Study,
    cache: Path,
    progress: Progress = silent,
    *,
    site_file: Path | None = None,
    pin: Pin | None = None,
) -> Dataset:
    """A site's data for a study. It refuses to lose a label that the site has not given up.

    With the `pin` of an approval, it gives the approved examples or names those that changed.
    """
    found = survey(folder, study, cache, progress, site_file, pin=pin)
    if pin:
        return _as_pinned(found.dataset, pin, options_of(study).learns_unlabelled)
    if blocking := found.blocking:
        raise InputError(
            f"Labelled data in {folder} cannot be used:\n{skip_lines(blocking)}",
            f"{blocking[0].remedy} `fedward check` writes the whole fix list. To go on without "
            "a file or a row, list it under 'exclude' in the site file.",
        )
    if not found.dataset.examples:
        raise InputError(
            f"{folder} holds no usable image or clip:\n{skip_lines(found.dataset.skipped)}",
            "Check the path. `fedward check` gives the reason for every file.",
        )
    return found.dataset


def _as_pinned(dataset: Dataset, pin: Pin, uses_unlabelled: bool) -> Dataset:
    now = {encodable(example.file): example for example in dataset.examples}
    reasons = {encodable(skip.file): skip.reason for skip in dataset.skipped}
    kept, changed = [], []
    for file, then in pin.examples.items():
        if file not in now:
            reason = reasons.get(file, "it is gone")
        elif (seen := now[file].pinned()).content != then.content:
            reason = "the file has changed"
        elif seen.said != then.said:
            reason = "its label, patient, split or annotation has changed"
        else:
            kept.append(replace(now[file], assigned_split=then.split))
            continue
        # A withdrawal stops the studies that used the patient by itself, and no others.
        if (then.labelled or uses_unlabelled) and reason != WITHDRAWN.reason:
            changed.append(Skipped(file, reason))
    if changed:
        raise InputError(
            f"The images or labels differ from those approved in {dataset.folder}:\n"
            f"{skip_lines(changed)}",
            "Put them back to resume, or start a new study (for a simulation: another --out). "
            "Added files and rows do no harm.",
        )
    return replace(dataset, examples=kept, pin=pin)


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


def stream_inputs(
    paths: Sequence[Path],
    preprocessing: Preprocessing,
    progress: Progress = silent,
    *,
    grouped: bool = False,
) -> Generator[Dataset, None, None]:
    """Every image in the given files and folders, for prediction, in parts.

    A folder's sheet gives patients, examinations, views and phases. Its labels are not read, and
    the masks that it names are left out. Each part's pixels are erased when the next is due.
    Only the last part's `owners` say for certain whose each file is. Where files are `grouped`
    into one answer, a faulty row of a sheet is an InputError.
    """
    inputs = Inputs(paths, preprocessing.modality, grouped=grouped)
    for start in range(0, len(inputs.files), _CHUNK):

        def onwards(activity: str, done: int, _: int, start: int = start) -> None:
            progress(activity, start + done, len(inputs.files))

        with TemporaryDirectory(prefix="fedward-") as cache:
            reader = Reader(preprocessing, Path(cache), onwards)
            yield inputs.read(inputs.files[start : start + _CHUNK], reader)
    yield inputs.finish()


def skip_lines(skipped: Sequence[Skipped]) -> str:
    """The first few, a line each, for an error message."""
    lines = [f"  {skip}" for skip in skipped[:_SHOWN]]
    if len(skipped) > _SHOWN:
        lines.append(f"  and {len(skipped) - _SHOWN} more")
    return "\n".join(lines)

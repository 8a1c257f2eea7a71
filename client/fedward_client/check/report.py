"""The check's HTML page. It shows patients' images and names files, so it stays at the site."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

from fedward_client.check.fix_list import MUST_FIX
from fedward_client.check.previews import thumbnail
from fedward_client.check.result import Checked
from fedward_client.data.dataset import Example
from fedward_client.data.decoded import MASK
from fedward_client.data.labels.vocabulary import Vocabulary
from fedward_client.data.scan_folder import Survey
from fedward_core.files import write_atomic
from fedward_core.report import render
from fedward_core.study.config import Study

_IMAGES = 84
_MAX_CROPPED = 12
_LINES = 100


@dataclass(frozen=True)
class _Tile:
    src: str
    file: str
    caption: str


def write_report(folder: Path, study: Study, found: Survey, checked: Checked) -> None:
    examples = found.dataset.examples
    vocabulary = Vocabulary(study, {})

    def tile(index: int) -> _Tile:
        example = examples[index]
        frames = example.picture.stored_frames
        clip = f", {example.frames} of {frames} frames" if frames > 1 else ""
        caption = vocabulary.name(example.labels) + clip
        if example.picture.overlays and study.edition > 1:
            caption += f"; taken out: {', '.join(example.picture.overlays)}"
        return _Tile(thumbnail(found.dataset, index), example.file, caption)

    chosen = _spread(examples)
    shares = {index: _kept_share(example) for index, example in enumerate(examples)}
    cropped = [index for index in shares.keys() - chosen if shares[index] < 1]
    cropped.sort(key=lambda index: (shares[index], index))
    page = render(
        __package__,
        "report.html",
        folder=folder.resolve(),
        study=study,
        sheets=", ".join(sheet.name for sheet in found.sheets),
        checked=checked,
        counts=checked.counts,
        general=[notice for notice in checked.notices if not notice.file],
        fixes=[fix for fix in checked.fixes if fix.file and fix.problem != MASK.reason],
        masks=sum(skip.reason == MASK.reason for skip in checked.skipped),
        must_fix=MUST_FIX,
        copies=found.copies,
        label_name=vocabulary.name,
        tiles=[tile(index) for index in chosen],
        most_cropped=[tile(index) for index in cropped[:_MAX_CROPPED]],
        lines=_LINES,
    )
    write_atomic(checked.report, page.encode(errors="backslashreplace"), private=True)


def _spread(examples: Sequence[Example]) -> list[int]:
    """A sample that takes turns among scanners and classes, so that the rare ones show."""
    kinds = defaultdict(list)
    # Digests are as good as random, and give the same sample each time.
    for index in sorted(range(len(examples)), key=lambda index: examples[index].digest):
        example = examples[index]
        kinds[example.device, example.labels and example.labels[0]].append(index)
    turns = chain.from_iterable(zip_longest(*(kind[:_IMAGES] for kind in kinds.values())))
    chosen = [index for index in turns if index is not None][:_IMAGES]
    return sorted(chosen, key=lambda i: (examples[i].labels is None, examples[i].labels or (), i))


def _kept_share(example: Example) -> float:
    geometry = example.picture.geometry
    x0, y0, x1, y1 = geometry.crop
    return (x1 - x0) * (y1 - y0) / (geometry.width * geometry.height)

"""Finds the masks that a sheet names, and gives each example its outline."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fedward_client.data.dataset import Notice, Skipped
from fedward_client.data.decoded import MASK, DecodedImage, DecodeFailure, OutlineRequest, Reading
from fedward_client.data.labels.join import Labelled
from fedward_client.data.labels.matching import Matcher
from fedward_client.data.labels.relevance import is_named_as_mask
from fedward_client.data.labels.sheet import Row
from fedward_client.data.labels.vocabulary import BadRow
from fedward_client.data.reading.reader import Reader

_REMEDY = "Correct the mask, or leave the row's 'mask' blank."
_NOT_FOUND = DecodeFailure(reason="not found, or one of several files with this name")


def mask_files(folder: Path, files: Iterable[str], rows: Sequence[Row]) -> dict[str, str]:
    """The file that each `mask` cell names. It needs no decoding, so masks are never examples."""
    names = {row.mask for row in rows if row.mask}
    if not names:
        return {}
    candidates = dict.fromkeys(files, DecodeFailure(reason=MASK.reason))
    matcher, found = Matcher(folder, candidates, lambda file: not is_named_as_mask(file)), {}
    for name in names:
        with suppress(BadRow):
            if (file := name if name in candidates else matcher.path(name)) in candidates:
                found[name] = str(file)
    return found


def add_outlines(
    labelled: Labelled,
    folder: Path,
    files: Mapping[str, str],
    reader: Reader,
    structures: Sequence[str] = (),
) -> None:
    """Where a study has `structures`, outlines are its labels, and a faulty mask must be fixed."""
    wanted = {}
    for example in labelled.examples:
        keys = labelled.key_frames.get(example.file)
        frame = keys[len(keys) // 2] if keys else None
        for name in labelled.masks.get(example.file, ()):
            if name in files:
                request = OutlineRequest(image=example.picture, frame=frame, structures=structures)
                wanted[example.file, name] = request
    paths = [folder / files[name] for _, name in wanted]
    read = reader.read_outlines(paths, list(wanted.values())) if paths else []
    readings: dict[tuple[str, str], Reading] = dict(zip(wanted, read, strict=True))

    examples, labelled.examples = labelled.examples, []
    for example in examples:
        file, rows = example.file, labelled.rows_of[example.file]
        found = {n: readings.get((file, n), _NOT_FOUND) for n in labelled.masks.get(file, ())}
        masks = tuple(each for each in found.values() if isinstance(each, DecodedImage))
        faults = "; ".join(
            f"its mask {name} is {each.reason}"
            for name, each in found.items()
            if isinstance(each, DecodeFailure)
        )
        if faults and structures:
            labelled.skipped.append(Skipped(file, faults, _REMEDY, rows, blocking=True))
            continue
        if faults:
            labelled.notices.append(Notice(file, f"{faults}, so it has no outline", _REMEDY, rows))
        labelled.examples.append(replace(example, masks=masks) if masks and not faults else example)

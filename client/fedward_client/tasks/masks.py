"""A file's predicted outlines as PNG, and the folder that `predict --masks` writes."""

import io
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, PngImagePlugin

from fedward_client.check.previews import unique_stems
from fedward_client.inference.explanations.folder import words_for
from fedward_client.tasks.drawing import COLOURS
from fedward_core.arrays import Pixels
from fedward_core.errors import InputError
from fedward_core.files import write_atomic

_MAKER = ("Software", "fedward")
_PALETTE = [
    level
    for colour in ("black", "white", *itertools.islice(itertools.cycle(COLOURS[1:]), 254))
    for level in ImageColor.getrgb(colour)
]


def as_png(labels: Pixels) -> bytes:
    """The values are the structures' numbers. The palette only makes them visible."""
    image, content, notes = Image.fromarray(labels), io.BytesIO(), PngImagePlugin.PngInfo()
    image.putpalette(_PALETTE)
    notes.add_text(*_MAKER)
    image.save(content, "PNG", pnginfo=notes, compress_level=3)
    return content.getvalue()


def from_png(content: bytes) -> Pixels:
    return np.asarray(Image.open(io.BytesIO(content)))


class Outlines:
    """What a model drew on one file, compressed, since a prediction may hold thousands."""

    def __init__(
        self, frames: Mapping[int, bytes], frame_count: int, margins: Mapping[str, bytes]
    ) -> None:
        """`frames` has label maps by frame number. `margins` are of the first."""
        self.frames, self.frame_count, self.margins = frames, frame_count, margins

    def label_map(self) -> Pixels:
        """(height, width), or a clip's (frames, height, width) with zeros where not outlined."""
        maps = {n: from_png(png) for n, png in self.frames.items()}
        whole = np.zeros((self.frame_count, *next(iter(maps.values())).shape), np.uint8)
        for number, each in maps.items():
            whole[number] = each
        return whole if self.frame_count > 1 else whole[0]

    def files(self, stem: str) -> Iterator[tuple[str, bytes]]:
        yield f"{stem}.png", next(iter(self.frames.values()))
        for word, png in zip(words_for(list(self.margins)), self.margins.values(), strict=True):
            yield f"margins/{stem}.{word}.png", png
        for number, png in self.frames.items() if self.frame_count > 1 else ():
            yield f"frames/{stem}.{number}.png", png


def write_masks(folder: Path, drawn: Sequence[tuple[str, Outlines]]) -> dict[str, Path]:
    """Each input's `STEM.png`. Later inputs with the same stem get -2, -3 and so on."""
    stems = unique_stems([file for file, _ in drawn])
    files = {
        folder / name: png
        for stem, (_, outlines) in zip(stems, drawn, strict=True)
        for name, png in outlines.files(stem)
    }
    # Somebody's own masks are named just like these.
    if theirs := [path for path in files if path.exists() and not _is_ours(path)]:
        raise InputError(
            f"{theirs[0]} is there already and is no prediction, so no mask was written.",
            "Choose another folder for --masks.",
        )
    for path, png in files.items():
        write_atomic(path, png, private=True)
    return {file: folder / f"{stem}.png" for stem, (file, _) in zip(stems, drawn, strict=True)}


def _is_ours(path: Path) -> bool:
    with suppress(OSError), Image.open(path) as image:
        return image.info.get(_MAKER[0]) == _MAKER[1]
    return False

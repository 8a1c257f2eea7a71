"""Pictures of what the model sees, for a person to look at."""

import io
import itertools
import re
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image, ImageDraw

from fedward_client.data.dataset import Dataset
from fedward_client.data.imaging.morphology import eroded
from fedward_core.progress import Progress
from fedward_core.report import PALETTE, data_uri

_THUMBNAIL_SIDE = 256
_OUTLINE_COLOURS = ((0, 230, 255), (255, 80, 220), (120, 255, 80), (255, 240, 0))


def write_previews(folder: Path, dataset: Dataset, progress: Progress) -> None:
    """One PNG a file, named by its stem. Later files with the same stem get -2, -3 and so on."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    names = unique_stems([example.file for example in dataset.examples])
    for index, name in enumerate(names):
        Image.fromarray(dataset.key_pixels(index)).save(folder / f"{name}.png", compress_level=1)
        progress("Writing previews", index + 1, len(names))


def unique_stems(files: list[str]) -> list[str]:
    stems, names = list(map(stem_of, files)), []
    taken = {stem.casefold() for stem in stems}
    numbers: dict[str, itertools.count[int]] = {}
    for stem in stems:
        name = stem
        if (later := numbers.get(stem.casefold())) is None:
            numbers[stem.casefold()] = itertools.count(2)
        else:
            candidates = (f"{stem}-{number}" for number in later)
            name = next(free for free in candidates if free.casefold() not in taken)
        names.append(name)
    return names


def stem_of(file: str) -> str:
    """The end of a file that is named by its UID is no suffix."""
    return re.sub(r"(?<=.)\.(?!\d+$)\w+$", "", PurePosixPath(file).name)


def thumbnail(dataset: Dataset, index: int) -> str:
    """The example with its outline and boxes drawn, as the `src` of an `<img>`."""
    pixels, outline = np.array(dataset.key_pixels(index)), dataset.outline(index)
    if outline is not None:
        edge = outline != eroded(outline, 3 + 2 * (len(outline) // 400))
        for structure in np.unique(outline[edge]).tolist():
            colour = _OUTLINE_COLOURS[(structure - 1) % len(_OUTLINE_COLOURS)]
            pixels[edge & (outline == structure)] = colour
    image = Image.fromarray(pixels)
    for box in dataset.examples[index].boxes:
        ImageDraw.Draw(image).rectangle(box, outline=PALETTE[4], width=1 + image.width // 200)
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    content = io.BytesIO()
    image.save(content, "JPEG", quality=85)
    return data_uri(content.getvalue(), "image/jpeg")

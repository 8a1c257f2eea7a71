"""Where explanations go, and under what names. No file that is there already is touched."""

import io
import itertools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from PIL.Image import Image

from fedward_client.check.previews import stem_of
from fedward_core.errors import InputError
from fedward_core.files import write_atomic

_STEM_BYTES = 140
_CLASS_BYTES = 60
"""Together they keep a name within the 255 bytes that file systems allow."""


def folder_for(folder: Path, inputs: Iterable[Path]) -> Path:
    """Checked before any work. Among the inputs, a picture would be taken for a scan next time."""
    place = Path(os.path.realpath(folder))
    for given in inputs:
        is_within = given.is_dir() and place.is_relative_to(given.resolve())
        if is_within or (given.is_file() and place == given.parent.resolve()):
            raise InputError(
                f"The output folder {folder} lies with the input {given}.",
                "Choose a folder outside the inputs, which fedward never writes to.",
            )
    nearest = next(each for each in (place, *place.parents) if os.path.lexists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise InputError(
            f"Pictures cannot go to {folder}: {nearest} is no folder that you may write to.",
            "Choose another folder.",
        )
    return folder


def words_for(classes: Sequence[str]) -> list[str]:
    """What stands for each class in a file's name."""
    words = [_cut(re.sub(r"\W+", "_", name), _CLASS_BYTES) for name in classes]
    if len({word.casefold() for word in words}) == len(words):
        return words
    return [f"{word}_{number}" for number, word in enumerate(words, 1)]


class Pictures:
    """Writes the images that explain predictions into one folder, under names that are free."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder = folder
        # Folded, so that the folder can be copied to a system that ignores case.
        self._stems = {each.name.casefold().rsplit(".", 2)[0] for each in folder.iterdir()}

    def add(self, file: str, pictures: Mapping[str, Image]) -> list[str]:
        """Write STEM.NAME.png for each, under a stem that no other file's pictures have."""
        wanted = _cut(re.sub(r"[\x00-\x1f]", "_", stem_of(file)), _STEM_BYTES)
        for stem in itertools.chain([wanted], (f"{wanted}-{n}" for n in itertools.count(2))):
            paths = [self._folder / f"{stem}.{name}.png" for name in pictures]
            if stem.casefold() not in self._stems and _claimed(paths[0]):
                break
        self._stems.add(stem.casefold())
        for path, picture in zip(paths, pictures.values(), strict=True):
            content = io.BytesIO()
            picture.save(content, "PNG", compress_level=1)
            write_atomic(path, content.getbuffer(), private=True)
        return [path.as_posix() for path in paths]


def _claimed(path: Path) -> bool:
    """False if another run, writing to the same folder, came first."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def _cut(text: str, most_bytes: int) -> str:
    return text.encode(errors="replace")[:most_bytes].decode(errors="ignore")

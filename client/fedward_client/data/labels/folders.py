"""Labels from one subfolder per class, and splits from folders such as `train` and `test`."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from fedward_client.data.decoded import DecodedImage, Reading
from fedward_client.data.labels.cells import split_named
from fedward_client.data.labels.sheet import Row
from fedward_client.data.labels.vocabulary import BadRow, Vocabulary
from fedward_core.study.splits import Split

_split_named = lru_cache(1024)(split_named)


def class_folders(readings: Mapping[str, Reading], vocabulary: Vocabulary) -> list[Row]:
    """A row for each class folder, at the top or under split folders. None if there is none.

    Once one is a class, its neighbours must be: a misspelt one would lose its labels unseen.
    """
    folders = {
        tuple(file.split("/")[:-1])
        for file, reading in readings.items()
        if isinstance(reading, DecodedImage) or not reading.harmless
    }
    names = set()
    for parts in filter(None, folders):
        under_split = _split_named(parts[0]) and not vocabulary.knows(parts[0])
        if len(parts) > bool(under_split):
            names.add(parts[: 1 + bool(under_split)])
    rows = []
    for parts in sorted(names):
        name = "/".join(parts)
        try:
            rows.append(Row(None, name, labels=vocabulary.labels(parts[-1])))
        except BadRow as fault:
            if f"{name}/" not in readings:  # A closed folder, like `lost+found`, is no class.
                rows.append(Row(None, name, fault=fault))
    return rows if any(row.labels is not None for row in rows) else []


def folder_splits(files: Iterable[str]) -> dict[str, Split]:
    """The split that each file's folders name. A lone `train` or `test` folder declares nothing."""
    found = {
        file: split
        for file in files
        if (split := next(filter(None, map(_split_named, file.split("/")[:-1])), None))
    }
    return found if len(set(found.values())) > 1 else {}

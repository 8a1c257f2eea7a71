"""Labels from one subfolder per class, and splits from folders such as `train` and `test`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache

from fedward_client.data.labels.cells import split_named
from fedward_client.data.labels.sheet import Row
from fedward_client.data.labels.vocabulary import BadRow, Vocabulary
from fedward_core.study.splits import Split

_MAX_DEPTH = 4
_split_named = lru_cache(1024)(split_named)


def class_folders(images: Iterable[str], vocabulary: Vocabulary) -> list[Row]:
    """A row for each class folder above these files, or none if there is no such folder.

    Once one is a class, its neighbours must be: a misspelt one would lose its labels unseen.
    """
    children = defaultdict[str, set[str]](set)
    closed = set()
    for file in images:
        *folders, name = file.split("/")
        if not name:  # A closed folder, like `lost+found`, is no class unless it is named as one.
            closed.add(file.removesuffix("/"))
        for depth, folder in enumerate(folders[:_MAX_DEPTH]):
            children["".join(f"{each}/" for each in folders[:depth])].add(folder)

    def rows_under(parent: str, numbers_count: bool) -> Iterator[Row]:
        names = sorted(children.get(parent, ()))
        rows = {name: _row(parent, name, vocabulary) for name in names}
        # Deep in an archive's export, a folder called 1 is a series and not a class.
        found = any(
            rows[n].labels is not None and (numbers_count or not n.isdigit()) for n in names
        )
        for name, row in rows.items():
            is_split = row.fault and _split_named(name)
            if is_split or not found:
                yield from rows_under(
                    f"{row.name}/", numbers_count and bool(is_split or not names[1:])
                )
            elif not (row.fault and row.name in closed):
                yield row

    return list(rows_under("", numbers_count=True))


def _row(parent: str, name: str, vocabulary: Vocabulary) -> Row:
    try:
        return Row(None, parent + name, labels=vocabulary.labels(name))
    except BadRow as fault:
        return Row(None, parent + name, fault=fault)


def folder_splits(files: Iterable[str]) -> dict[str, Split]:
    """The split that each file's folders name. A lone `train` or `test` folder declares nothing."""
    found = {
        file: split
        for file in files
        if (split := next(filter(None, map(_split_named, file.split("/")[:-1])), None))
    }
    return found if len(set(found.values())) > 1 else {}

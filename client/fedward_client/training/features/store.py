"""A network's features for each example, kept on disk so that none is computed twice.

They lie in the image cache's folder, one SQLite file a model, so whatever moves or deletes that
cache does the same to them. It needs no PyTorch, so a withdrawal stays quick.
"""

import os
import sqlite3
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedward_client.data.reading.cache import KEEP_DAYS
from fedward_core.errors import FedwardError
from fedward_core.files import make_private, sha256

Features = NDArray[Any]

FOLDER = "features"
MAX_MODELS = 6
"""Each lesion finder has features of its own, so only the last few models used are kept."""
MAX_TOKEN_BYTES = 4 * 2**30
"""The most that a site keeps of one backbone's patch tokens. A larger site computes them anew."""
MAX_BYTES_IN_MEMORY = 128 * 2**20
MAX_CHUNK_EXAMPLES = 512
MAX_CHUNK_BYTES = 32 * 2**20

_SCHEMA = """
PRAGMA page_size = 16384;
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS features (source, pixels, day, row, PRIMARY KEY (source, pixels));
CREATE INDEX IF NOT EXISTS by_day ON features (day);
"""
_HAS_SCHEMA = "SELECT 1 FROM sqlite_master WHERE name = 'by_day'"
_ONE_EXAMPLE = "source = ? AND pixels = ?"


class ExampleKey(NamedTuple):
    """Names an example by its content, whatever its file is called."""

    source: str
    """SHA-256 of the file. A withdrawal erases by it."""
    pixels: str
    """SHA-256 of the prepared pixels."""


class FeatureStore:
    """The features that are stored in the image cache `cache`. Processes may share it."""

    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._folder = cache / FOLDER

    def features(
        self,
        model: str,
        examples: Sequence[ExampleKey],
        width: int,
        compute: Callable[[Sequence[int]], Features],
        dtype: type[np.floating] = np.float32,
    ) -> Features:
        """One row an example, of shape (len(examples), width), and memory-mapped if large.

        `model` must change with anything but the pixels that changes a row. `compute` gets a
        chunk of positions in `examples`, in rising order, and gives their rows. Each chunk is
        stored at once, so work that is broken off is not lost.
        """
        make_private(self._cache)
        make_private(self._folder)
        path = self._folder / f"{sha256(f'{width} {model}'.encode())}.sqlite"
        path.touch(0o600)
        self.purge()
        rows = self.allocate(len(examples), width, dtype)
        step = max(1, min(MAX_CHUNK_EXAMPLES, MAX_CHUNK_BYTES // max(1, width * rows.itemsize)))
        with self._open(path) as stored:
            missing = [
                position
                for start in range(0, len(examples), step)
                for position in _read(stored, examples, range(len(examples))[start:][:step], rows)
            ]
            for start in range(0, len(missing), step):
                chunk = missing[start : start + step]
                rows[chunk] = _checked(compute(chunk), (len(chunk), width))
                _write(stored, [examples[position] for position in chunk], rows[chunk])
        return rows

    def forget(self, sources: Collection[str]) -> int:
        """Erase every model's features of the files with these hashes. Returns how many rows."""
        erased = 0
        for path in self._models():
            with self._open(path) as stored, stored:
                query = "DELETE FROM features WHERE source = ?"
                erased += stored.executemany(query, ((source,) for source in sources)).rowcount
        return erased

    def purge(self) -> None:
        """Erase what has not been used for as long as pixels are kept, and surplus models."""
        models = self._models()
        for path in models[MAX_MODELS:]:
            path.unlink(missing_ok=True)
            path.with_name(f"{path.name}-journal").unlink(missing_ok=True)
        for path in models[:MAX_MODELS]:
            with self._open(path) as stored, stored:
                stored.execute("DELETE FROM features WHERE day < ?", (_today() - KEEP_DAYS,))

    def _models(self) -> list[Path]:
        """The one used last comes first."""
        used = {}
        for path in self._folder.glob("*.sqlite"):
            with suppress(FileNotFoundError):
                used[path] = path.stat().st_mtime_ns
        return sorted(used, key=used.__getitem__, reverse=True)

    def allocate(self, count: int, width: int, dtype: type[np.floating] = np.float32) -> Features:
        """Empty rows. Many lie in a file, so the system can take their memory back."""
        size = count * width * dtype().itemsize
        if size <= MAX_BYTES_IN_MEMORY:
            return np.empty((count, width), dtype)
        make_private(self._folder)
        # The file has no name, so not even a kill leaves it behind.
        with tempfile.TemporaryFile(dir=self._folder) as file:
            if hasattr(os, "posix_fallocate"):
                # Otherwise a full disk would be a bus error at some later write.
                os.posix_fallocate(file.fileno(), 0, size)
            return np.memmap(file, dtype, "w+", shape=(count, width))

    @contextmanager
    def _open(self, path: Path) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(path, timeout=120)) as stored:
                # Setting auto_vacuum writes to the file, whose time says when it was last used.
                if not stored.execute(_HAS_SCHEMA).fetchall():
                    stored.executescript(_SCHEMA)
                stored.execute("PRAGMA secure_delete = ON")
                yield stored
        except sqlite3.DatabaseError as error:
            raise FedwardError(
                f"Cannot use the stored features in {self._folder}: {error}.",
                "Check the free disk space. If there is enough, delete that folder and run "
                "again: the features are computed afresh.",
            ) from error


def _read(
    stored: sqlite3.Connection, examples: Sequence[ExampleKey], positions: range, rows: Features
) -> list[int]:
    """Fill in the rows that are stored, note their use, and return the other positions."""
    missing, stale, today = [], [], _today()
    for position in positions:
        key = examples[position]
        found = stored.execute(
            f"SELECT day, row FROM features WHERE {_ONE_EXAMPLE}", key
        ).fetchall()
        if not found:
            missing.append(position)
            continue
        ((day, row),) = found
        rows[position] = np.frombuffer(row, rows.dtype)
        if day != today:
            stale.append((today, *key))
    with stored:
        stored.executemany(f"UPDATE features SET day = ? WHERE {_ONE_EXAMPLE}", stale)
    return missing


def _write(stored: sqlite3.Connection, examples: Sequence[ExampleKey], rows: Features) -> None:
    """A row that is not finite may come from a passing fault, so it is not kept."""
    with stored:
        stored.executemany(
            "REPLACE INTO features VALUES (?, ?, ?, ?)",
            (
                (*key, _today(), row.tobytes())
                for key, row in zip(examples, rows, strict=True)
                if np.isfinite(row).all()
            ),
        )


def _checked(rows: Features, shape: tuple[int, int]) -> Features:
    if rows.shape != shape:
        raise ValueError(f"features of shape {rows.shape}, where {shape} was asked for")
    return rows


def _today() -> int:
    return int(time.time() // 86400)

"""Remembers what each file gave, so that an unchanged file is never decoded twice.

A file's size and times lead to the hash of its content, and that hash to its reading. A file
that was only moved or touched is therefore hashed again, but not decoded again.
"""

import os
import sqlite3
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from fedward_client.data.decoded import DecodedImage, Reading
from fedward_core.errors import FedwardError
from fedward_core.files import make_private, sha256

KEEP_DAYS = 30
"""Pixels of a patient who has left the folder must not stay for ever."""

READING: TypeAdapter[Reading] = TypeAdapter(Reading)

_SCHEMA = """
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS files (name PRIMARY KEY, value, day) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS readings (name PRIMARY KEY, value, day);
CREATE TABLE IF NOT EXISTS owners (name PRIMARY KEY, value, day) WITHOUT ROWID;
"""
_BATCH = 500
_DELETE_IT = "Delete the cache folder and run again: it is rebuilt from the images."


class Cache:
    """One process's view of the index. Other processes may use the same folder meanwhile."""

    def __init__(self, folder: Path, index: sqlite3.Connection) -> None:
        self._folder = folder
        self._index = index
        self._today = int(time.time() // 86400)
        self._unsaved: list[tuple[str, str, str]] = []

    def content_hash(self, stamp: str) -> str | None:
        return self._get("files", stamp)

    def reading(self, key: str) -> Reading | None:
        stored = self._get("readings", key)
        reading = READING.validate_json(stored) if stored else None
        if isinstance(reading, DecodedImage) and not _pixel_file(self._folder, key).exists():
            return None
        return reading

    def keep_content_hash(self, stamp: str, content_hash: str) -> None:
        self._put("files", stamp, content_hash)

    def keep_reading(self, key: str, reading: Reading) -> None:
        self._put("readings", key, reading.model_dump_json())

    def keep_owners(self, owners: Iterable[tuple[str, str]]) -> None:
        """Pairs of a file's hash and a patient's id that the file itself does not carry."""
        for source, patient in owners:
            name = f"{source} {_hashed(patient)}"
            if not self._get("owners", name):
                self._put("owners", name, _hashed(patient))

    def sources_of(self, patient: str) -> set[str]:
        """The hashes of the files that are known here to be this patient's."""
        named = self._index.execute("SELECT name FROM owners WHERE value = ?", (_hashed(patient),))
        return {name.split()[0] for (name,) in named} | {
            reading.source
            for _, reading in self._readings()
            if isinstance(reading, DecodedImage) and reading.header.patient == patient
        }

    def forget(self, patients: Collection[str], sources: Collection[str]) -> int:
        """Erase these patients' and files' readings, at every size. Returns how many images."""
        gone = {
            key: reading
            for key, reading in self._readings()
            if reading.header.patient in patients
            or (isinstance(reading, DecodedImage) and reading.source in sources)
        }
        with self._index:
            for key in gone:
                _pixel_file(self._folder, key).unlink(missing_ok=True)
                self._index.execute("DELETE FROM readings WHERE name = ?", (key,))
        return sum(isinstance(reading, DecodedImage) for reading in gone.values())

    def save(self) -> None:
        with self._index:
            for table, name, value in self._unsaved:
                self._index.execute(
                    f"REPLACE INTO {table} VALUES (?, ?, ?)", (name, value, self._today)
                )
        self._unsaved.clear()

    def forget_unused(self) -> None:
        oldest = (self._today - KEEP_DAYS,)
        with self._index:
            self._index.execute("DELETE FROM files WHERE day < ?", oldest)
            self._index.execute("DELETE FROM owners WHERE day < ?", oldest)
            for (key,) in self._index.execute("SELECT name FROM readings WHERE day < ?", oldest):
                _pixel_file(self._folder, key).unlink(missing_ok=True)
            self._index.execute("DELETE FROM readings WHERE day < ?", oldest)

    def _readings(self) -> Iterator[tuple[str, Reading]]:
        for key, stored in self._index.execute("SELECT name, value FROM readings"):
            yield key, READING.validate_json(stored)

    def _get(self, table: str, name: str) -> str | None:
        query = f"SELECT value, day FROM {table} WHERE name = ?"
        for value, day in self._index.execute(query, (name,)).fetchall():
            if day != self._today:
                self._put(table, name, value)
            return str(value)
        return None

    def _put(self, table: str, name: str, value: str) -> None:
        # Short transactions keep another process waiting for moments, not for a whole reading.
        self._unsaved.append((table, name, value))
        if len(self._unsaved) >= _BATCH:
            self.save()


@contextmanager
def open_cache(folder: Path) -> Iterator[Cache]:
    make_private(folder)
    path = folder / "index.sqlite"
    if not path.exists():
        path.touch(0o600)
    try:
        with closing(sqlite3.connect(path, timeout=120)) as index:
            index.executescript(_SCHEMA)
            cache = Cache(folder, index)
            try:
                yield cache
            finally:
                cache.save()
            cache.forget_unused()
    except sqlite3.DatabaseError as error:
        raise FedwardError(
            f"Cannot use the cache {folder}: {error}.", f"Check the free disk space. {_DELETE_IT}"
        ) from error


def write_pixels(folder: Path, key: str, pixels: np.ndarray) -> None:
    """Atomic but not synced, which would take longer than decoding: reads check the digest."""
    path = _pixel_file(folder, key)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(pixels.data)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


def read_pixels(folder: Path, picture: DecodedImage) -> np.ndarray:
    """RGB, uint8, of shape (frames, rows, columns, 3)."""
    path = _pixel_file(folder, picture.key)
    stored = np.fromfile(path, np.uint8) if path.exists() else np.empty(0, np.uint8)
    if sha256(stored.data) != picture.pixel_hash:
        path.unlink(missing_ok=True)
        raise FedwardError(
            f"An image in the cache {folder} is missing or damaged.",
            "Run again: it will be read afresh from its file.",
        )
    pixels = stored.reshape(picture.shape)
    return pixels if pixels.shape[3] == 3 else np.concatenate([pixels] * 3, axis=3)


def _hashed(patient: str) -> str:
    return sha256(patient.encode(errors="backslashreplace"))


def _pixel_file(folder: Path, key: str) -> Path:
    return folder.joinpath(key[:2], key)

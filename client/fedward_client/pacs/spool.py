"""The PACS service's durable state: images that it has acknowledged, and results not yet delivered.

One SQLite transaction marks an examination's images as answered and queues their results. So after
a kill at any moment, either both have happened or neither, and a result that is sent again is the
same object. Files come and go only within a transaction, which other processes wait for.
"""

import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fedward_client.data.withdrawn import read_withdrawn
from fedward_client.home import SiteHome
from fedward_core.errors import FedwardError
from fedward_core.files import alone_in, encodable, make_private, sha256, sync_folder, write_atomic

REMEMBER_DAYS = 3650
"""How long an image's identifiers outlast it, so that it is not answered again."""
RESERVE_BYTES = 256 * 2**20
"""Left free on the disk, for the results of what has been accepted."""
MAX_RETRY_SECONDS = 3600
_INDEX = "index.sqlite"

_SCHEMA = """
CREATE TABLE IF NOT EXISTS exams (
    exam PRIMARY KEY, patient, alias, study, last_image, waiting,
    attempts DEFAULT 0, not_before DEFAULT 0, report, report_series);
CREATE TABLE IF NOT EXISTS images (
    name PRIMARY KEY, exam REFERENCES exams ON DELETE CASCADE, uid, source, received, size, state,
    monitored DEFAULT 0);
CREATE TABLE IF NOT EXISTS results (
    name PRIMARY KEY, exam REFERENCES exams ON DELETE CASCADE, made, size,
    attempts DEFAULT 0, not_before DEFAULT 0);
CREATE INDEX IF NOT EXISTS waiting_exams ON exams (last_image) WHERE waiting;
CREATE INDEX IF NOT EXISTS images_by_exam ON images (exam);
CREATE INDEX IF NOT EXISTS held_images ON images (received, size) WHERE size > 0;
CREATE INDEX IF NOT EXISTS results_by_exam ON results (exam);
"""


@dataclass(frozen=True)
class Arrival:
    """What identifies one received image."""

    study: str
    uid: str
    patient: str
    """PatientID, as it is written."""
    alias: str
    """The id by which studies and drift reports know that patient."""
    source: str
    """SHA-256 of the file."""

    @property
    def exam(self) -> str:
        """Images of two patients are never answered together, even under one study's UID."""
        return _hashed(f"{self.study} {self.patient}")

    @property
    def name(self) -> str:
        return _hashed(f"{self.exam} {self.uid}")


@dataclass(frozen=True)
class Examination:
    """One patient's images in one DICOM study, as they stood when it went quiet."""

    key: str
    files: Sequence[Path]
    missing: int
    """Images that were refused, or are no longer held."""
    last_image: float
    earlier_report: tuple[str, str] | None
    """The series and instance UIDs of the report that an answer would replace."""


@dataclass(frozen=True)
class Backlog:
    """What the service has yet to do, and the disk that it takes."""

    examinations: int
    results: int
    oldest: float | None
    """When the longest wait began, in seconds since 1970."""
    held_bytes: int


class Spool:
    """The folder `pacs/TITLE` of a home. Threads may share it."""

    def __init__(self, home: SiteHome, folder: Path) -> None:
        self.folder = folder
        self.scratch = folder / "scratch"
        """For files that matter only while the service runs."""
        self.drift_batch = self.scratch / "drift"
        self._home = home
        self._threads = threading.Lock()
        for each in (home.pacs, folder, folder / "images", folder / "results", self.scratch):
            make_private(each)
        self._index = sqlite3.connect(
            folder / _INDEX, timeout=120, isolation_level=None, check_same_thread=False
        )
        with self._explaining_errors():
            # EXTRA also syncs the journal's removal, without which a power cut could undo a commit.
            pragmas = ("secure_delete = ON", "foreign_keys = ON", "synchronous = EXTRA")
            self._index.executescript("".join(f"PRAGMA {each};" for each in pragmas) + _SCHEMA)

    def close(self) -> None:
        self._index.close()

    def tidy(self) -> None:
        """Remove what a kill left behind. Only while no service uses the spool."""
        shutil.rmtree(self.scratch)
        make_private(self.scratch)
        self._remove_unlisted()

    def make_room(self, size: int, max_bytes: int) -> bool:
        """Whether `size` more bytes fit, once the oldest answered images have made way."""
        with self._transaction() as run:
            free = shutil.disk_usage(self.folder).free
            lacking = size + max(self._held_bytes() - max_bytes, RESERVE_BYTES - free)
            if lacking <= 0:
                return True
            spare = "FROM images JOIN exams USING (exam) WHERE size > 0 AND NOT waiting"
            if lacking > run(f"SELECT TOTAL(size) {spare}")[0][0]:
                return False
            for name, freed in run(f"SELECT name, size {spare} ORDER BY received"):
                self._release(name)
                if (lacking := lacking - freed) <= 0:
                    break
            return True

    def add(self, arrival: Arrival, draft: Path | None) -> str:
        """Take over a synced file, or with None, note that the image was refused.

        Returns 'received', 'repeated', 'refused' or 'withdrawn'.
        """
        with self._transaction() as run:
            # Within the transaction, so that a withdrawal comes wholly before it or after.
            gone = read_withdrawn(self._home.withdrawn)
            if {arrival.patient, arrival.alias} & gone.ids or arrival.source in gone.files:
                return "withdrawn"
            row = asdict(arrival) | {"name": arrival.name, "exam": arrival.exam, "now": time.time()}
            row |= {"patient": _hashed(arrival.patient), "alias": _hashed(arrival.alias)}
            is_known = run("SELECT 1 FROM images WHERE name = :name AND state != 'refused'", row)
            path = self._image(arrival.name)
            if is_known and (path.exists() or not draft):
                run("UPDATE exams SET last_image = :now WHERE exam = :exam", row)
                return "repeated" if draft else "refused"
            row |= {
                "size": draft.stat().st_size if draft else 0,
                "new": bool(draft and not is_known),
            }
            if draft:
                draft.replace(path)
                sync_folder(path.parent)
            run(
                "INSERT INTO exams (exam, patient, alias, study, last_image, waiting) "
                "VALUES (:exam, :patient, :alias, :study, :now, :new) ON CONFLICT (exam) DO UPDATE "
                "SET last_image = :now, waiting = waiting OR :new, attempts = 0, not_before = 0",
                row,
            )
            run(
                "INSERT INTO images (name, exam, uid, source, received, size, state) "
                "VALUES (:name, :exam, :uid, :source, :now, :size, :state) ON CONFLICT (name) "
                "DO UPDATE SET source = :source, received = :now, size = :size, state = :state",
                row | {"state": "accepted" if draft else "refused"},
            )
            return "repeated" if is_known else "received" if draft else "refused"

    def next_examination(self, quiet_seconds: float) -> Examination | None:
        """The one that has been quiet longest. Unless it is answered, it comes up again later."""
        now = time.time()
        with self._transaction() as run:
            found = run(
                "SELECT exam, last_image, attempts, report_series, report FROM exams "
                "WHERE waiting AND last_image <= ? AND not_before <= ? ORDER BY last_image LIMIT 1",
                (now - quiet_seconds, now),
            )
            if not found:
                return None
            ((key, last_image, attempts, series, report),) = found
            # Beforehand, so that an examination that ends the process cannot hold up the others.
            self._postpone("exams", "exam", key, attempts)
            names = run("SELECT name FROM images WHERE exam = ? ORDER BY received", (key,))
            files = [path for (name,) in names if (path := self._image(name)).exists()]
        earlier = (series, report) if report else None
        return Examination(key, files, len(names) - len(files), last_image, earlier)

    def answer(
        self, exam: Examination, objects: Mapping[str, bytes], report: tuple[str, str] | None
    ) -> bool:
        """Queue the result objects, by UID, unless the examination has changed or gone since."""
        with self._transaction() as run:
            if run("SELECT last_image FROM exams WHERE exam = ?", (exam.key,)) != [
                (exam.last_image,)
            ]:
                return False
            for uid, content in objects.items():
                write_atomic(self._result(uid), content, private=True)
                row = (uid, exam.key, time.time(), len(content))
                run("INSERT INTO results (name, exam, made, size) VALUES (?, ?, ?, ?)", row)
            run(
                "UPDATE exams SET waiting = 0, report_series = ?, report = ? WHERE exam = ?",
                (*(report or exam.earlier_report or (None, None)), exam.key),
            )
            # This answer lacks them, so sending them again must bring a new one.
            run("UPDATE images SET state = 'refused' WHERE exam = ? AND size = 0", (exam.key,))
            return True

    def due_results(self, limit: int) -> list[Path]:
        query = "SELECT name FROM results WHERE not_before <= ? ORDER BY rowid LIMIT ?"
        with self._transaction() as run:
            return [self._result(uid) for (uid,) in run(query, (time.time(), limit))]

    def delivered(self, result: Path) -> None:
        with self._transaction() as run:
            run("DELETE FROM results WHERE name = ?", (result.stem,))
        result.unlink(missing_ok=True)

    def not_delivered(self, result: Path) -> None:
        with self._transaction() as run:
            for (attempts,) in run("SELECT attempts FROM results WHERE name = ?", (result.stem,)):
                self._postpone("results", "name", result.stem, attempts)

    def backlog(self) -> Backlog:
        with self._transaction() as run:
            (exams,) = run("SELECT COUNT(*), MIN(last_image) FROM exams WHERE waiting")
            (results,) = run("SELECT COUNT(*), MIN(made) FROM results")
            oldest = min(filter(None, (exams[1], results[1])), default=None)
            return Backlog(exams[0], results[0], oldest, self._held_bytes())

    def expire(self, keep_days: float) -> int:
        """Erase what is older. Returns how many examinations or results that left undelivered."""
        oldest = (time.time() - keep_days * 86400,)
        with self._transaction() as run:
            for (name,) in run("SELECT name FROM images WHERE size > 0 AND received < ?", oldest):
                self._release(name)
            lost = len(run("SELECT 1 FROM results WHERE made < ?", oldest))
            lost += len(run("SELECT 1 FROM exams WHERE waiting AND last_image < ?", oldest))
            # Such an examination is forgotten, so that sending it again brings an answer.
            run(
                "DELETE FROM exams WHERE waiting AND last_image < ?1 "
                "OR report IN (SELECT name FROM results WHERE made < ?1)",
                oldest,
            )
            run("DELETE FROM results WHERE made < ?", oldest)
            run("DELETE FROM exams WHERE last_image < ?", (time.time() - REMEMBER_DAYS * 86400,))
        self._remove_unlisted()
        return lost

    def stage_for_drift(self, min_patients: int) -> list[str]:
        """Link the answered images that no drift check has had into `drift_batch`, if enough."""
        shutil.rmtree(self.drift_batch, ignore_errors=True)
        with self._transaction() as run:
            rows = run(
                "SELECT name, study, uid, CASE alias WHEN ? THEN exam ELSE alias END FROM images "
                "JOIN exams USING (exam) WHERE size > 0 AND NOT waiting AND NOT monitored",
                (_hashed(""),),
            )
            if len({patient for *_, patient in rows}) < min_patients:
                return []
            for name, study, uid, _ in rows:
                # Under its UIDs, by which a reader of the report finds an image in the PACS.
                (self.drift_batch / study).mkdir(parents=True, exist_ok=True)
                with suppress(FileNotFoundError, FileExistsError):
                    os.link(self._image(name), self.drift_batch / study / f"{uid}.dcm")
            return [name for name, *_ in rows]

    def monitored(self, names: Collection[str]) -> None:
        with self._transaction() as run:
            for name in names:
                run("UPDATE images SET monitored = 1 WHERE name = ?", (name,))

    def sources_of(self, patient: str) -> set[str]:
        """The hashes of the files that have come under this patient's id."""
        query = "SELECT source FROM images JOIN exams USING (exam) WHERE ? IN (patient, alias)"
        with self._transaction() as run:
            return {source for (source,) in run(query, (_hashed(patient),))}

    def forget(self, patients: Collection[str], sources: Collection[str]) -> int:
        """Erase these patients' and files' examinations and results. Returns how many images."""
        ids = set(map(_hashed, patients))
        with self._transaction() as run:
            rows = self._index.execute(
                "SELECT exam, study, patient, alias, source FROM images JOIN exams USING (exam)"
            )
            theirs = {(row[0], row[1]) for row in rows if ids & {*row[2:4]} or row[4] in sources}
            erased = 0
            for exam, study in theirs:
                erased += len(run("SELECT 1 FROM images WHERE exam = ? AND size > 0", (exam,)))
                run("DELETE FROM exams WHERE exam = ?", (exam,))
                shutil.rmtree(self.drift_batch / study, ignore_errors=True)
        self._remove_unlisted()
        with suppress(FedwardError), alone_in(self.folder):
            self.tidy()  # A service that was killed may have left pixels among its scratch files.
        return erased

    def _remove_unlisted(self) -> None:
        with self._transaction() as run:
            for table in ("images", "results"):
                listed = {
                    f"{name}.dcm" for (name,) in run(f"SELECT name FROM {table} WHERE size > 0")
                }
                for path in (self.folder / table).iterdir():
                    if path.name not in listed:
                        path.unlink(missing_ok=True)

    def _release(self, name: str) -> None:
        self._image(name).unlink(missing_ok=True)
        self._index.execute("UPDATE images SET size = 0 WHERE name = ?", (name,))

    def _postpone(self, table: str, column: str, key: str, attempts: int) -> None:
        later = time.time() + min(2 ** (attempts + 1), MAX_RETRY_SECONDS)
        query = f"UPDATE {table} SET attempts = ?, not_before = ? WHERE {column} = ?"
        self._index.execute(query, (attempts + 1, later, key))

    def _held_bytes(self) -> int:
        sums = (
            f"SELECT TOTAL(size) FROM {table} WHERE size > 0" for table in ("images", "results")
        )
        return int(sum(self._index.execute(query).fetchone()[0] for query in sums))

    def _image(self, name: str) -> Path:
        return self.folder / "images" / f"{name}.dcm"

    def _result(self, uid: str) -> Path:
        return self.folder / "results" / f"{uid}.dcm"

    @contextmanager
    def _transaction(self) -> Iterator[Callable[..., list[Any]]]:
        """Yields a function that runs a statement and returns its rows."""
        with self._threads, self._explaining_errors(), self._index:
            self._index.execute("BEGIN IMMEDIATE")
            yield lambda *statement: self._index.execute(*statement).fetchall()

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise FedwardError(
                f"Cannot use {self.folder / _INDEX}: {error}.",
                "Check the free disk space. If the file is damaged, move its folder away, and "
                "send the unanswered examinations again.",
            ) from error


def spools_of(home: SiteHome) -> Iterator[Spool]:
    """One for each AE title that the service has run under."""
    for index in sorted(home.pacs.glob(f"*/{_INDEX}")):
        with closing(Spool(home, index.parent)) as spool:
            yield spool


def _hashed(text: str) -> str:
    return sha256(encodable(text).encode())

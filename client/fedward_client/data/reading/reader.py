"""Reads many files in parallel, taking from the cache whatever has not changed."""

import hashlib
import os
import stat
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from fedward_client.data.decoded import (
    CHECK_ACCESS,
    FORMAT,
    WITHDRAWN,
    DecodedImage,
    DecodeFailure,
    OutlineRequest,
    Reading,
    Unusable,
)
from fedward_client.data.imaging.formats import START_BYTES, recognise
from fedward_client.data.reading.cache import Cache, open_cache
from fedward_client.data.reading.decoder_pool import Job, decode
from fedward_core.files import sha256
from fedward_core.process import usable_cores
from fedward_core.progress import Progress
from fedward_core.study.config import Preprocessing

MAX_FILE_BYTES = 4 * 2**30
MAX_WORKERS = 8
_QUEUED = 64
_SETTLED_SECONDS = 2
"""Some file systems keep times this coarsely, so a newer file could change and look the same."""

_Part = list[int] | OutlineRequest | None
"""What to take from a file: some frames, an outline, or the usual sample of frames."""


@dataclass(frozen=True)
class _Decoding:
    position: int
    path: Path
    stamp: str
    source: str
    key: str
    reading: Future[Reading]


@dataclass(frozen=True)
class Reader:
    """Decodes files into a cache, under one preparation."""

    preprocessing: Preprocessing | None
    """None leaves the frames as they are."""
    cache: Path
    progress: Progress
    withdrawn: frozenset[str] = frozenset()
    """The hashes of files that are never decoded."""

    def read(
        self, paths: Sequence[Path], frames: Sequence[list[int]] | None = None
    ) -> list[Reading]:
        """One reading a path: of the usual sample of frames, or of those that `frames` gives."""
        return self._read(paths, frames or [None] * len(paths))

    def read_outlines(
        self, paths: Sequence[Path], requests: Sequence[OutlineRequest]
    ) -> list[Reading]:
        """One reading a mask file, whose cached pixels are the numbers of structures."""
        return self._read(paths, requests)

    def _read(self, paths: Sequence[Path], parts: Sequence[_Part]) -> list[Reading]:
        readings: dict[int, Reading] = {}
        with (
            open_cache(self.cache) as cache,
            ThreadPoolExecutor(min(usable_cores(), MAX_WORKERS)) as pool,
        ):
            try:
                for position, reading in self._readings(paths, parts, cache, pool):
                    readings[position] = reading
                    self.progress("Reading images", len(readings), len(paths))
            finally:
                pool.shutdown(cancel_futures=True)
        return [readings[position] for position in range(len(paths))]

    def _readings(
        self,
        paths: Sequence[Path],
        parts: Sequence[_Part],
        cache: Cache,
        pool: ThreadPoolExecutor,
    ) -> Iterator[tuple[int, Reading]]:
        settings = self.preprocessing.model_dump_json() if self.preprocessing else None
        waiting: deque[_Decoding] = deque()
        for position, (path, part) in enumerate(zip(paths, parts, strict=True)):
            try:
                stamp, kind, content_hash = _identify(path, cache)
            except Unusable as error:
                yield position, error.failure()
                continue
            except OSError as error:
                yield (
                    position,
                    DecodeFailure(reason=f"unreadable: {error.strerror}", remedy=CHECK_ACCESS),
                )
                continue
            if content_hash in self.withdrawn:
                yield position, WITHDRAWN
                continue
            wanted, outline, source = None, None, content_hash
            if isinstance(part, OutlineRequest):
                outline, source = part.model_dump_json(), part.image.source
            else:
                wanted = part
            key = sha256(f"{FORMAT} {settings} {wanted} {outline} {content_hash}".encode())
            if reading := cache.reading(key):
                yield position, reading
                continue
            folder = str(self.cache.absolute())
            job = Job(str(path.absolute()), kind, settings, wanted, folder, key, outline)
            decoded = pool.submit(decode, job)
            waiting.append(_Decoding(position, path, stamp, source, key, decoded))
            if len(waiting) >= _QUEUED:
                yield _finish(waiting.popleft(), cache)
        for decoding in waiting:
            yield _finish(decoding, cache)


def _finish(decoding: _Decoding, cache: Cache) -> tuple[int, Reading]:
    reading, path = decoding.reading.result(), decoding.path
    if isinstance(reading, DecodedImage):
        reading = reading.model_copy(update={"source": decoding.source})
    # The new content's pixels must not be remembered under the old content's hash.
    if not path.exists() or _stamp(path, path.stat()) != decoding.stamp:
        remedy = "Let the export finish, and run again."
        reading = DecodeFailure(
            reason="changed while it was being read", remedy=remedy, lasting=False
        )
    if not isinstance(reading, DecodeFailure) or reading.lasting:
        cache.keep_reading(decoding.key, reading)
    return decoding.position, reading


def _stamp(path: Path, status: os.stat_result) -> str:
    # Copying tools restore the modification time, but nothing restores the change time.
    facts = (str(path.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return sha256(repr(facts).encode())


def _identify(path: Path, cache: Cache) -> tuple[str, str, str]:
    """The file's stamp, format and content hash, without opening it if it is unchanged."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise Unusable("not a regular file", harmless=True)
    stamp = _stamp(path, status)
    if known := cache.content_hash(stamp):
        kind, content_hash = known.split()
        return stamp, kind, content_hash
    settled = time.time() - status.st_ctime > _SETTLED_SECONDS
    with path.open("rb") as file:
        kind = recognise(file.read(START_BYTES), path.suffix)
        if status.st_size > MAX_FILE_BYTES:
            raise Unusable(f"too large: over {MAX_FILE_BYTES // 2**30} GiB")
        file.seek(0)
        content_hash = hashlib.file_digest(file, "sha256").hexdigest()
    if settled:
        cache.keep_content_hash(stamp, f"{kind} {content_hash}")
    return stamp, kind, content_hash

"""Gathers the objects of one Flower message, copying each array's bytes once.

Flower sends a message as a tree of objects, each `TYPE CHILD,CHILD LENGTH\\0BODY`, and an array
as chunks. Its own reader copies an array four times into fresh memory, which takes longer than
the transfer. Here the chunks land side by side in one buffer, and the array is a view of it.
"""

import json
import mmap
import os
import tempfile
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import cast

import numpy as np
from flwr.app import Array, ArrayRecord

from fedward_core.transport.packet import MAX_PAYLOAD_BYTES

CHUNK_BYTES = 5 * 2**20  # Flower's
MAX_OBJECTS = MAX_PAYLOAD_BYTES // CHUNK_BYTES + 8

# Each chunk passes through several short-lived copies, whose pages glibc would hand back and
# fault in again every time. Freeing one block this large makes it keep them: see the dynamic
# M_MMAP_THRESHOLD in mallopt(3). The block is never touched, so it costs nothing.
bytes(6 * CHUNK_BYTES)


class ObjectBuffer:
    """Malformed or oversized objects raise ValueError, LookupError or TypeError.

    Given a `spool` folder, the chunks wait there in a nameless file, and take no memory until read.
    """

    def __init__(self, object_ids: Iterable[str], spool: Path | None = None) -> None:
        self.missing = list(dict.fromkeys(object_ids))
        if len(self.missing) > MAX_OBJECTS:
            raise ValueError("too many objects")
        # Everything but the chunks, for Flower to read.
        self.contents: dict[str, bytes] = {}
        self._chunks: dict[str, slice] = {}
        size = len(self.missing) * CHUNK_BYTES
        self._file = _mapped_file(spool, size) if spool else None
        # NumPy asks for huge pages, and those never written to take no memory.
        self._buffer = memoryview(self._file) if self._file else np.empty(size, np.uint8).data
        self._filled = 0

    def add(self, object_id: str, content: bytes) -> None:
        """Keep one of the missing objects."""
        position = self.missing.index(object_id)
        kind, _, body = _split(content)
        if kind == "ArrayChunk":
            place = slice(self._filled, self._filled + len(body))
            self._buffer[place] = body
            if self._file:
                self._file.madvise(mmap.MADV_DONTNEED)
            self._chunks[object_id], self._filled = place, place.stop
        else:
            self.contents[object_id] = content
        del self.missing[position]

    def array_records(self) -> dict[str, ArrayRecord]:
        """The message's array records by object id, once nothing is missing."""
        records: dict[str, ArrayRecord] = {}
        allowance = MAX_PAYLOAD_BYTES
        for object_id, content in self.contents.items():
            kind, _, body = _split(content)
            if kind == "ArrayRecord":
                records[object_id] = ArrayRecord()
                for name, array_id in dict(json.loads(bytes(body))).items():
                    array = records[object_id][name] = self._array(array_id, allowance)
                    allowance -= len(array.data)
        return records

    def _array(self, object_id: str, allowance: int) -> Array:
        _, children, body = _split(self.contents[object_id])
        about = json.loads(bytes(body))
        places = [self._chunks[children[index]] for index in about["arraychunk_ids"]]
        # Equal chunks are sent once, so a short message can describe a vast array.
        if sum(place.stop - place.start for place in places) > allowance:
            raise ValueError("arrays too large")
        array = Array(about["dtype"], tuple(about["shape"]), about["stype"], b"")
        if places and all(first.stop == second.start for first, second in pairwise(places)):
            array.data = cast(bytes, self._buffer[places[0].start : places[-1].stop])
        else:
            array.data = b"".join(self._buffer[place] for place in places)
        return array


def _mapped_file(folder: Path, size: int) -> mmap.mmap | None:
    """None without room. Memory then serves, and the write of the evidence reports a full disk."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            # Reserved now, since a mapped page that finds the disk full kills the process.
            os.posix_fallocate(file.fileno(), 0, size)
            return mmap.mmap(file.fileno(), size)
    except (OSError, AttributeError):  # macOS has no posix_fallocate.
        return None


def _split(content: bytes) -> tuple[str, list[str], memoryview]:
    """An object's type, its children's ids and its body."""
    end = content.index(b"\0")
    kind, children, _ = content[:end].decode().split(" ")
    return kind, children.split(","), memoryview(content)[end + 1 :]

"""Reading files that may be hostile: only plain ones, and only of the size expected."""

from pathlib import Path
from typing import TypeVar

from fedward_core.errors import FedwardError
from fedward_core.records import Record
from fedward_core.study.release import MANIFEST_FILE, RELEASE_FILES
from fedward_core.transport.packet import MAX_PAYLOAD_BYTES
from fedward_strategies.evidence import read_evidence

R = TypeVar("R", bound=Record)


def load_small(kind: type[R], path: Path) -> R | None:
    """None unless the file is a well-formed record, no larger than a manifest may be."""
    if not path.is_file() or path.stat().st_size > RELEASE_FILES[MANIFEST_FILE]:
        return None
    try:
        return kind.load(path)
    except FedwardError:
        return None


def read_signed(path: Path, digest: str, size: int) -> bytes | None:
    """None unless the file has this size and hash."""
    if not path.is_file() or path.stat().st_size != size or size > MAX_PAYLOAD_BYTES:
        return None
    try:
        return read_evidence(path, digest)
    except FedwardError:
        return None


def fault_of(path: Path) -> str:
    """Why one of the functions above gave None."""
    return f"{path} {'is not the file that the ledger records' if path.exists() else 'is missing'}."

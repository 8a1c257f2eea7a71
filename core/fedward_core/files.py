"""Bounded reads, writes that survive a crash, and the one hash that binds files and messages."""

import csv
import hashlib
import io
import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fedward_core.errors import FedwardError, InputError

Bytes = bytes | bytearray | memoryview


def require_empty(folder: Path) -> None:
    """For a command's `--out`. What it holds may be in use, so nothing there is replaced."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder.", "Give a new folder as --out.")


def typed_path(text: str | os.PathLike[str]) -> Path:
    """A path as a person wrote it. A `~name` that is nobody's stays, and is then not found."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def sha256(data: Bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def encodable(text: str) -> str:
    """A file's name need not be valid UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def read_limited(path: Path, what: str, max_bytes: int, remedy: str) -> bytes:
    """A user's file, whole. `what` names it in errors; `remedy` is for one too large."""
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(
            f"Cannot read the {what} {path}: {error.strerror}.", "Check its path and permissions."
        ) from error
    if len(content) > max_bytes:
        limit = f"{max_bytes // 2**20} MiB" if max_bytes >= 2**20 else f"{max_bytes // 2**10} KiB"
        raise InputError(f"The {what} {path} is too large: over {limit}.", remedy)
    return content


def write_atomic(
    path: Path, data: Bytes | str, *, private: bool = False, cached: bool = True
) -> None:
    """Replace `path` whole and durably, or leave it as it was.

    Bulk that is not read again soon need not stay `cached`: its memory then serves the next write.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}.draft")
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    try:
        with os.fdopen(os.open(draft, flags, 0o600 if private else 0o666), "wb") as file:
            file.write(data.encode() if isinstance(data, str) else data)
            file.flush()
            os.fsync(file.fileno())
            if not cached and hasattr(os, "posix_fadvise"):
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


def make_private(folder: Path) -> None:
    """A folder that only its owner may enter, even if it was there before."""
    folder = folder.resolve()  # A link to a folder that has been deleted gets it back.
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps two commands that edit `path` at once from losing either's change."""
    with path.with_name(f".{path.name}.lock").open("a") as lock, exclusive(lock.fileno()):
        yield


@contextmanager
def exclusive(descriptor: int, *, wait: bool = True) -> Iterator[None]:
    """Lock an open file against other processes. Without `wait`, BlockingIOError if one has it."""
    try:
        import fcntl  # Late, so that commands which only read, such as the audit, run on Windows.
    except ImportError as error:
        raise FedwardError(
            "This command needs file locks that this system does not have.",
            "Run it on Linux, in a container or under WSL.",
        ) from error
    fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    try:
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


@contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    """For a service: refuses at once if another process is already alone in `folder`."""
    with ExitStack() as stack:
        descriptor = os.open(folder, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        try:
            stack.enter_context(exclusive(descriptor, wait=False))
        except BlockingIOError as error:
            raise FedwardError(
                f"Another fedward process is using {folder}.", "Wait for it to finish, or stop it."
            ) from error
        yield


def file_version(path: Path) -> tuple[int, int] | None:
    """Changes whenever the file is written or replaced. None if it cannot be seen."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def sync_folder(folder: Path) -> None:
    """Make the names in `folder` durable."""
    if os.name == "nt":
        return  # Windows cannot open a folder.
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_csv(
    path: Path, header: Sequence[str], rows: Iterable[Sequence[object]], *, bom: bool = False
) -> None:
    """Write a table whose text a spreadsheet will not run as a formula.

    Excel needs `bom` to read the file as UTF-8; most programs prefer it absent.
    """
    text = io.StringIO()
    writer = csv.writer(text)
    for row in (header, *rows):
        writer.writerow(_inert(cell) for cell in row)
    write_atomic(path, text.getvalue().encode("utf-8-sig" if bom else "utf-8", "backslashreplace"))


def _inert(cell: object) -> object:
    if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{cell}"
    return cell

"""Lists the files under a folder."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from fedward_core.errors import InputError

MAX_FILES = 1_000_000
MAX_DEPTH = 32


@dataclass
class Listing:
    """Sorted POSIX paths, relative to the folder."""

    files: list[str] = field(default_factory=list)
    closed: dict[str, str] = field(default_factory=dict)
    """The subfolders that were not entered, each ending in a slash, and why."""


def walk(folder: Path, leave_out: Path | None) -> Listing:
    """Follows links, but enters no folder twice and never `leave_out`."""
    listing = Listing()
    entered = {os.path.realpath(leave_out)} if leave_out else set()

    def visit(path: str, prefix: str) -> None:
        with os.scandir(path) as found:
            # Links come last, so that a folder is known by its own name and not by a link's.
            entries = sorted(found, key=lambda entry: (entry.is_symlink(), entry.name))
        entered.add(os.path.realpath(path))
        for entry in entries:
            name = prefix + entry.name
            try:
                if not entry.is_dir():
                    listing.files.append(name)
                elif name.count("/") >= MAX_DEPTH:
                    listing.closed[f"{name}/"] = f"a folder nested more than {MAX_DEPTH} deep"
                elif os.path.realpath(entry.path) not in entered:
                    visit(entry.path, f"{name}/")
            except OSError as error:
                listing.closed[f"{name}/"] = f"a folder that cannot be opened: {error.strerror}"
        if len(listing.files) > MAX_FILES:
            raise InputError(
                f"{folder} holds more than {MAX_FILES:,} files.",
                "Point at the folder that holds only this study's export.",
            )

    if folder.is_file():
        raise InputError(
            f"{folder} is a file, not a folder.",
            "Give the folder that holds the images. If this is an archive, unpack it first.",
        )
    try:
        visit(str(folder), "")
    except OSError as error:
        raise InputError(
            f"Cannot read the folder {folder}: {error.strerror}.",
            "Check the path, and that this user may read the folder.",
        ) from error
    listing.files.sort()
    return listing

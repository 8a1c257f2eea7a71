"""Invitations and requests as files, or on standard input and output for a container."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedward.cli import console
from fedward_core.errors import InputError
from fedward_core.files import read_limited, write_atomic

if TYPE_CHECKING:
    from fedward_core.protocol.enrolment import SignedEnrolment

STREAM = Path("-")
Out = Annotated[
    Path | None, typer.Option(help="Where to write the file, or - for standard output.")
]


def read_enrolment_file(path: Path, what: str) -> bytes:
    from fedward_core.protocol.enrolment import MAX_BYTES

    if path == STREAM:
        return sys.stdin.buffer.read(MAX_BYTES)
    return read_limited(path, what, MAX_BYTES, f"Check that this is the {what}.")


def write_enrolment_file(signed: "SignedEnrolment", out: Path, advice: str, as_json: bool) -> None:
    """Write an invitation or a request, and tell the user what to do with it."""
    from fedward_core.protocol.identity import fingerprint

    content = signed.content
    if out != STREAM:
        _require_replaceable(out)
        write_atomic(out, signed.text())
    if as_json:
        console.print_json(
            {
                "site": content.site,
                "fingerprint": fingerprint(content.signer),
                "file": None if out == STREAM else str(out),
                content.kind: signed.model_dump(mode="json"),
            }
        )
        return
    if out == STREAM:
        sys.stdout.write(signed.text())
    else:
        console.out.print(f"Wrote the {content.kind} to {out}. It holds no secret.")
    (console.err if out == STREAM else console.out).print(advice)


def _require_replaceable(path: Path) -> None:
    from fedward_core.protocol.enrolment import MAX_BYTES, SignedEnrolment

    try:
        if path.exists():
            SignedEnrolment.model_validate_json(read_limited(path, "file", MAX_BYTES, ""))
    except (InputError, ValueError):
        raise InputError(f"{path} exists and would be lost.", "Choose another --out.") from None

"""Whom the PACS service talks to, and its limits."""

import re
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from pathlib import Path
from typing import Self

from fedward_core.errors import InputError
from fedward_core.protocol.enrolment import host_and_port

_TITLE = re.compile(r"[ -\[\]-~]{1,16}")
"""PS3.5 6.2: up to 16 printable ASCII characters, but no backslash."""


def title_of(text: str, option: str) -> str:
    """An application entity (AE) title, by which DICOM peers name each other."""
    if not _TITLE.fullmatch(title := text.strip()):
        raise InputError(
            f"{option}: {text!r} is not an AE title.",
            "Give 1 to 16 ASCII characters, without a backslash.",
        )
    return title


def address_of(text: str, option: str) -> tuple[str, int]:
    try:
        return host_and_port(text)
    except InputError:
        raise InputError(
            f"{option}: {text!r} is not an address.", "Give HOST:PORT, as in 10.0.0.5:11112."
        ) from None


@dataclass(frozen=True)
class Caller:
    """A peer that may send images."""

    title: str
    network: IPv4Network | IPv6Network | None = None
    """Where it must call from. None: anywhere."""

    @classmethod
    def parse(cls, text: str) -> Self:
        title, _, network = text.partition("@")
        try:
            allowed = ip_network(network, strict=False) if "@" in text else None
        except ValueError as error:
            raise InputError(
                f"--allow: {network!r} is not an IP address or network.",
                "Give AET, AET@10.0.0.5 or AET@10.0.0.0/24.",
            ) from error
        return cls(title_of(title, "--allow"), allowed)

    def matches(self, title: str, address: str) -> bool:
        peer = ip_address(address)
        peer = getattr(peer, "ipv4_mapped", None) or peer
        return title == self.title and (self.network is None or peer in self.network)


@dataclass(frozen=True)
class Destination:
    """The archive that results are stored in."""

    title: str
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        title, at, address = text.rpartition("@")
        if not at:
            raise InputError(
                f"--send-to: {text!r} names no AE title.",
                "Give AET@HOST:PORT, as in PACS@pacs:104.",
            )
        return cls(title_of(title, "--send-to"), *address_of(address, "--send-to"))

    def __str__(self) -> str:
        return f"{self.title}@{self.host}:{self.port}"


@dataclass(frozen=True)
class TlsFiles:
    """PEM files. The same certificate serves for receiving and for sending."""

    certificate: Path
    key: Path
    authority: Path
    """Every peer's certificate must come from it."""


@dataclass(frozen=True)
class Settings:
    """The options of `fedward pacs`, checked."""

    title: str
    listen: tuple[str, int]
    callers: tuple[Caller, ...]
    destination: Destination
    tls: TlsFiles | None
    quiet_seconds: float
    keep_days: float
    max_object_bytes: int
    max_spool_bytes: int
    max_associations: int
    metrics_folder: Path

"""Who belongs to the federation. `fedward serve` reads it again whenever the file changes."""

from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Literal

from pydantic import Field

from fedward_core.errors import InputError
from fedward_core.protocol.enrolment import host_and_port
from fedward_core.records import Hex32, Record
from fedward_core.study.charter import SiteName
from fedward_server.home import CoordinatorHome


class Standing(StrEnum):
    """Whether a site in the roster may still connect."""

    ADMITTED = "admitted"
    REVOKED = "revoked"


class Member(Record):
    """One site's public keys in the roster."""

    signing_key: Hex32
    """What charters name, and what signs the site's messages."""
    node_key: str
    """In PEM: what opens the coordinator's port to the site."""
    standing: Standing = Standing.ADMITTED
    since: datetime | None = None


class Roster(Record):
    """A federation's name, address and sites, as `roster.json` holds them."""

    format: Literal[1] = 1
    name: str
    address: str
    """As sites reach the coordinator: host:port."""
    other_hosts: tuple[str, ...] = ()
    """Further names on the certificate."""
    sites: dict[SiteName, Member] = Field(default_factory=dict)
    invited: tuple[SiteName, ...] = ()
    """Sites whose request has not been admitted yet."""
    retired: tuple[Member, ...] = ()
    """Keys that were replaced. Like revoked ones, they are never admitted again."""

    @property
    def hosts(self) -> tuple[str, ...]:
        """Every name on the coordinator's certificate."""
        return (host_and_port(self.address)[0], *self.other_hosts)

    @property
    def port(self) -> int:
        return host_and_port(self.address)[1]

    def admitted(self) -> dict[str, Member]:
        return {name: site for name, site in self.sites.items() if site.standing == "admitted"}

    def barred(self) -> list[Member]:
        return [*self.retired, *(s for s in self.sites.values() if s.standing == "revoked")]

    def signing_keys(self) -> dict[str, str]:
        return {name: site.signing_key for name, site in self.admitted().items()}

    def node_keys(self) -> dict[str, str]:
        return {name: site.node_key for name, site in self.admitted().items()}


def roster_path(home: CoordinatorHome) -> Path:
    return home.path / "roster.json"


def read_roster(home: CoordinatorHome) -> Roster:
    if not roster_path(home).is_file():
        raise InputError(
            f"There is no federation in {home.path}.",
            "Check --home, or make one with: fedward federation create NAME --address HOST:PORT",
        )
    return Roster.load(roster_path(home))

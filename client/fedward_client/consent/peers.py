"""The other sites' keys, pinned at the first approval, so that each is compared only once."""

from pathlib import Path
from typing import Literal

from fedward_client.home import Approval, SiteHome
from fedward_core.files import locked
from fedward_core.records import Hex32, Record
from fedward_core.study.charter import Charter


class Peers(Record):
    """The key with which each site was last approved."""

    format: Literal[1] = 1
    keys: dict[str, Hex32]


def peers_file(home: SiteHome) -> Path:
    return home.path / "peers.json"


def pinned_keys(home: SiteHome) -> dict[str, str]:
    """A home of version 0.1.0 has no such file, and its approvals stand in for one."""
    if peers_file(home).exists():
        return Peers.load(peers_file(home)).keys
    approvals = [folder.approval for folder in home.studies() if folder.approval.exists()]
    approvals.sort(key=lambda path: path.stat().st_mtime_ns)
    return {n: key for path in approvals for n, key in Approval.load(path).charter.sites.items()}


def changed_keys(home: SiteHome, charter: Charter) -> dict[str, str]:
    """The charter's keys for those peers that this site knows by another."""
    pinned, own = pinned_keys(home), home.member().name
    return {n: key for n, key in charter.sites.items() if n != own and pinned.get(n, key) != key}


def pin_keys(home: SiteHome, charter: Charter) -> None:
    with locked(peers_file(home)):
        Peers(keys=pinned_keys(home) | charter.sites).save(peers_file(home))

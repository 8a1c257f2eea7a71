"""Finds what keeps a site from working. It changes nothing, so a running site is not disturbed."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Literal

import httpx
from cryptography import x509

from fedward_client.device_policy import has_gpu_driver, under_policy_of, wanted_device
from fedward_client.home import Approval, SiteHome
from fedward_client.runtime.overview import ApprovalState, studies_of
from fedward_client.transport.https import HttpsConnection, Unreachable, WrongClock, expiry_warning
from fedward_client.transport.supernode import check_connection
from fedward_core.errors import FedwardError

MIN_FREE_BYTES = 10**9
"""The default network's weights, vectors and release take about half of this."""
FILES_TRIED = 200
AUTHORITY_WARNING = timedelta(days=180)
# The coordinator's limits, and two seconds for the coarseness of an HTTP date.
CLOCK_LIMITS = (-300, 5 + 2)


@dataclass(frozen=True)
class CheckResult:
    """The outcome of one of `fedward site doctor`'s checks."""

    check: str
    result: Literal["ok", "warning", "failed"]
    cause: str
    remedy: str | None = None


def examine(home: SiteHome, folders: Sequence[Path] = ()) -> list[CheckResult]:
    """Every check is made, so that one visit shows all that must be mended."""
    home.address()
    checks: list[tuple[str, Callable[[], str]]] = [
        ("keys", partial(_keys, home)),
        ("policy", partial(_policy, home)),
        ("disk", partial(_disk, home.path)),
        *(("data", partial(_readable, path)) for path in _folders(home, folders)),
        ("gpu", partial(_gpu, home)),
    ]
    return [*(_made(name, check) for name, check in checks), *_link(home)]


def _made(name: str, check: Callable[[], str]) -> CheckResult:
    try:
        return CheckResult(name, "ok", check())
    except FedwardError as error:
        return CheckResult(name, "failed", error.cause, error.remedy)


def _keys(home: SiteHome) -> str:
    for key in (home.signing_key, home.node_key):
        if not (key.is_file() and os.access(key, os.R_OK)):
            raise FedwardError(
                f"The key {key} is missing, or this user may not read it.",
                "Run as the user who joined, or restore the home from a backup.",
            )
    for path, mode in ((home.path, 700), (home.signing_key, 600), (home.node_key, 600)):
        if path.stat().st_mode & 0o077:
            raise FedwardError(f"Other users may open {path}.", f"Run: chmod {mode} {path}")
    home.identity()
    return "Only their owner can read the keys and the home."


def _policy(home: SiteHome) -> str:
    policy = home.policy()
    if policy.drift_inbox and not os.access(home.path / policy.drift_inbox, os.R_OK | os.X_OK):
        raise FedwardError(
            f"The drift inbox {policy.drift_inbox} is missing, or this user may not read it.",
            "Correct 'drift_inbox' in the policy file. In a container, it lies under /data.",
        )
    return f"Sums over {policy.min_cohort} or more sites; {policy.min_patients} or more patients."


def _disk(folder: Path) -> str:
    if (free := shutil.disk_usage(folder).free) < MIN_FREE_BYTES:
        raise FedwardError(
            f"The disk of {folder} is full: {free / 1e6:.0f} MB are free, of 1 GB needed.",
            "Free some space or enlarge the volume. Between studies, the cache folder may go.",
        )
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(b"fedward")
    except OSError as error:
        raise FedwardError(
            f"Nothing can be written in {folder}: {error.strerror}.",
            "Mount the home for writing, and give it to the user that the site runs as.",
        ) from error
    return f"{free / 1e9:.0f} GB are free."


def _folders(home: SiteHome, given: Sequence[Path]) -> list[Path]:
    live = (
        each
        for each in studies_of(home)
        if each.state in (ApprovalState.APPROVED, ApprovalState.UNDER_WAY)
    )
    folders = [*given, *(Approval.load(each.folder.approval).data.folder for each in live)]
    return list(dict.fromkeys(folders))


def _readable(folder: Path) -> str:
    """An export may be written meanwhile, so what is gone since it was listed is no fault."""

    def refuse(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError) or Path(error.filename) == folder:
            raise error

    walk = os.walk(folder, onerror=refuse)
    try:
        files = list(
            islice((Path(at, name) for at, _, names in walk for name in names), FILES_TRIED)
        )
        for path in filter(Path.is_file, files):
            with suppress(FileNotFoundError), path.open("rb") as file:
                file.read(1)
    except OSError as error:
        raise FedwardError(
            f"The data in {folder} cannot be read: {error.strerror} ({error.filename}).",
            f"Check the mount, and that user {os.getuid()} may read it. Read-only is enough.",
        ) from error
    if not files:
        raise FedwardError(
            f"The data folder {folder} is empty.",
            "Check that the export is mounted there, and was mounted before the site started.",
        )
    return f"{folder} can be read."


def _gpu(home: SiteHome) -> str:
    try:
        with under_policy_of(home.path):
            wanted = wanted_device()
    except FedwardError:
        return "Not checked, until the policy can be read."
    expected = wanted == "cuda" or home.gpu_seen.exists() or has_gpu_driver()
    if wanted == "cpu" or not expected:
        return "No GPU is used: training runs on the CPU."
    from fedward_client.training.device import gpu_fault, missing_gpu  # PyTorch is slow to load.

    if fault := gpu_fault():
        raise missing_gpu(fault, was_there=home.gpu_seen.exists())
    return "The GPU works."


def _link(home: SiteHome) -> Iterator[CheckResult]:
    address = home.address()
    try:
        connection = HttpsConnection(address, home.authority)
    except FedwardError as error:
        yield CheckResult("coordinator", "failed", error.cause, error.remedy)
        return
    clock = None
    with closing(connection):
        try:
            _try_to_connect(connection, home)
        except WrongClock as error:
            clock = error
        except FedwardError as error:
            yield CheckResult("coordinator", "failed", error.cause, error.remedy)
        else:
            way = "through the proxy" if connection.is_proxied else "directly"
            yield CheckResult("coordinator", "ok", f"{address} accepts this site's key, {way}.")
    gap = connection.clock_gap
    if gap is not None and not CLOCK_LIMITS[0] <= gap <= CLOCK_LIMITS[1]:
        clock = WrongClock(gap)
    if clock:
        yield CheckResult("clock", "failed", clock.cause, clock.remedy)
    elif gap is not None:
        yield CheckResult("clock", "ok", "It agrees with the coordinator's.")
    if warning := _ageing_authority(home) or expiry_warning(connection.certificate_end):
        yield CheckResult("certificate", "warning", warning.cause, warning.remedy)
    elif connection.certificate_end:
        yield CheckResult(
            "certificate", "ok", f"Valid until {connection.certificate_end:%Y-%m-%d}."
        )


def _try_to_connect(connection: HttpsConnection, home: SiteHome) -> None:
    try:
        check_connection(connection, home.address(), home.node_key)
    except Unreachable as error:
        raise error.fault from error
    except httpx.HTTPError as error:
        raise FedwardError(
            f"What answers at {home.address()} is no coordinator: {str(error).splitlines()[0]}",
            "If a proxy inspects TLS, have it trust the federation's authority, which is in "
            f"{home.authority}. Otherwise ask whether the coordinator is running.",
        ) from error


def _ageing_authority(home: SiteHome) -> FedwardError | None:
    with suppress(ValueError):
        end = x509.load_pem_x509_certificate(home.authority.read_bytes()).not_valid_after_utc
        if end - datetime.now(UTC) < AUTHORITY_WARNING:
            return FedwardError(
                f"The federation's certificate authority is valid only until {end:%Y-%m-%d}.",
                "Ask the coordinator to renew it and send a new invitation, then join with that.",
            )
    return None

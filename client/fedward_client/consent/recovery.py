"""Brings a home that came from a backup back into the federation."""

from contextlib import closing
from dataclasses import dataclass

from fedward_client.consent.overlap import Disclosure
from fedward_client.consent.withdrawal import withdraw
from fedward_client.data.patients import Patients
from fedward_client.data.withdrawn import read_withdrawn
from fedward_client.home import Declining, SiteHome
from fedward_client.protocol.home_summary import (
    BITS_AN_ID,
    FILTER_BITS,
    HomeSummary,
    filter_key,
    filter_of,
    lost_home_file,
    summary_of,
)
from fedward_core.errors import InputError
from fedward_core.protocol.ledger import Ledger
from fedward_core.protocol.messages import Restored

NUMBERS_SKIPPED = 10_000
"""Beyond the lost ledger's last known entry, since the coordinator may hold a few later ones."""
MAX_FALSE_WITHDRAWALS = 1e-3


@dataclass(frozen=True)
class Recovery:
    """What `recover` did."""

    withdrawn: list[str]
    """The patients whom it withdrew again."""
    stopped: list[str]
    """The unfinished studies that it declined."""
    epsilon: float
    """The budget that the lost studies had spent."""


def recover(home: SiteHome, *, accept_lost_withdrawals: bool = False) -> Recovery:
    """Safe to repeat. The running site connects by itself afterwards."""
    if not lost_home_file(home).exists():
        raise InputError(
            "There is nothing to recover: the site has not found its home to be out of date.",
            "After restoring a backup, start the site first. It checks as it connects.",
        )
    lost = HomeSummary.load(lost_home_file(home))
    withdrawn = _recognised(home, lost)
    for patient in withdrawn:
        withdraw(home, patient, unseen=True)
    own = summary_of(home)
    if own.lacks_withdrawals_of(lost) and not accept_lost_withdrawals:
        raise InputError(
            f"The lost home had withdrawn {lost.withdrawals} patient ids. This one has "
            f"{own.withdrawals}, and still lacks some of those.",
            "From the hospital's records, withdraw each again, under the sheet's id and under the "
            "DICOM id: fedward site withdraw ID --unseen. Then run this again. If you are sure "
            "that nobody is missing, add --accept-lost-withdrawals.",
        )
    if (epsilon := round(lost.epsilon - own.epsilon, 9)) > 0:
        name, digest = "studies lost with a home", lost.digest()
        Disclosure(
            charter=digest, study=name, sites={}, marks=set(), data=digest, epsilon=epsilon
        ).remember(home)
    with closing(Ledger(home.ledger, home.identity())) as ledger:
        stopped, number = [], 0
        if lost.head and not ledger.holds(lost.head[1]):
            stopped, number = _stop_unfinished(home), lost.head[0] + NUMBERS_SKIPPED
        ledger.append(Restored(summary=lost.digest()), least_number=number)
    lost_home_file(home).unlink(missing_ok=True)
    return Recovery(withdrawn, stopped, max(epsilon, 0))


def _recognised(home: SiteHome, lost: HomeSummary) -> list[str]:
    """The ids of this home's studies that the lost home had withdrawn."""
    records = [Patients.load(f.patients) for f in home.studies() if f.patients.exists()]
    patients = [each for record in records for each in (*record.patients, *record.drift_only)]
    ids = {n for each in patients for n in (each.name, *each.ids)}
    ids -= read_withdrawn(home.withdrawn).ids
    key, bits = filter_key(home), lost.filter
    # A filter that is too full would also name patients who never withdrew.
    if len(ids) * (bits.bit_count() / FILTER_BITS) ** BITS_AN_ID > MAX_FALSE_WITHDRAWALS:
        return []
    return sorted(each for each in ids if not filter_of(key, [each]) & ~bits)


def _stop_unfinished(home: SiteHome) -> list[str]:
    """The site no longer knows what it has sent for these."""
    stopped = []
    for folder in home.studies():
        is_over = folder.has_release() or folder.census.exists()
        if folder.approval.exists() and not is_over and (charter := folder.charter()):
            Declining(reason="The site's home was restored from a backup.").save(folder.declined)
            folder.erase_noise()
            stopped.append(charter.study.name)
    return stopped

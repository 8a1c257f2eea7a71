"""Check 7: two parties' records agree, and neither has lost what the other witnessed."""

from pathlib import Path

from fedward_core.errors import InputError
from fedward_core.protocol.messages import Close, Compute, Reveal
from fedward_strategies.audit.record import PartyRecord
from fedward_strategies.audit.results import COORDINATOR, Check, Log
from fedward_strategies.audit.transcript import Transcript


def check_against(record: PartyRecord, folder: Path, log: Log) -> None:
    other = PartyRecord(folder, log, Check.WITNESSES)
    if not other.is_whole:
        return
    if other.keeper == record.keeper:
        raise InputError(
            f"{record.folder} and {folder} are records of the same party.",
            "Give --against the home or bundle of another party to the study.",
        )
    # A charter's hash covers every party's key, so a study in common compares the fingerprints.
    shared = [charter for charter in record.studies if charter in other.studies]
    if not shared:
        detail = (
            f"{record.folder} and {folder} have no study in common: they belong to different "
            "federations, or one was written anew."
        )
        log.fail(Check.WITNESSES, record.name(record.keeper), detail)
    log.note(Check.WITNESSES, f"Compared with {other.name(other.keeper)}.")
    for each in (record, other):
        for restore in each.restores:
            log.note(
                Check.WITNESSES,
                f"The home of {each.name(each.keeper)} was restored from a backup, as its ledger "
                f"records at {restore.entry.time}. The entries that it lost were not compared.",
            )
    _compare_entries(record, other, log)
    _require_kept(record, other)
    _require_kept(other, record)
    for charter in shared:
        _compare_studies(record.studies[charter], other.studies[charter])


def _compare_entries(record: PartyRecord, other: PartyRecord, log: Log) -> None:
    common = sorted(record.hashes.keys() & other.hashes.keys())
    log.examined(Check.WITNESSES, len(common))
    forked = set()
    for author, number in common:
        ours, theirs = record.hashes[author, number], other.hashes[author, number]
        # Every later entry differs too, so only the first is worth a finding.
        if ours != theirs and author not in forked:
            forked.add(author)
            detail = (
                f"It signed two versions of its ledger: {record.folder} and {other.folder} differ "
                f"on line {number + 1}."
            )
            near = (
                r.hashes.get((author, n)) for n in (number, number + 1) for r in (other, record)
            )
            held = (other.messages.get(h) or record.messages.get(h) for h in near if h)
            record.fail(Check.WITNESSES, author, detail, next(filter(None, held), None))


def _require_kept(record: PartyRecord, witness: PartyRecord) -> None:
    lost = [
        message
        for message in witness.messages.values()
        if message.entry.author == record.keeper and message.entry.number >= record.next_number
    ]
    if lost:
        detail = (
            f"Its ledger ends at line {record.length}, and {witness.name(witness.keeper)} holds "
            f"its signed line {lost[-1].entry.number + 1}. It was cut short, or this copy is old: "
            "a site that was restored from a backup records that with 'fedward site recover'."
        )
        witness.fail(Check.WITNESSES, record.keeper, detail, lost[0])


def _compare_studies(ours: Transcript, theirs: Transcript) -> None:
    """One unforked ledger can still tell two sites different things, on different lines."""
    both = (ours, theirs)
    for step in ours.steps:
        if len({sent.context.input for s in both for sent in s.bodies(Compute, step)}) > 1:
            ours.fail(Check.WITNESSES, COORDINATOR, "It sent out different requests.", step)
        if len({sent.digest() for s in both for sent in s.bodies(Reveal, step)}) > 1:
            ours.fail(Check.WITNESSES, COORDINATOR, "It had different sums revealed.", step)
    if len({close.release.manifest.digest() for s in both for close in s.bodies(Close)}) > 1:
        ours.fail(Check.WITNESSES, COORDINATOR, "It handed out different releases.")

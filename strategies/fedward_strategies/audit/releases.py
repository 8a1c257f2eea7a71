"""The part of check 6 that needs no sums: the release against the ledger and its own files."""

from collections.abc import Iterator
from pathlib import Path

from fedward_core.errors import FedwardError
from fedward_core.files import sha256
from fedward_core.protocol.identity import is_signed_by
from fedward_core.protocol.messages import Close, Closed, Compute, Message, Open
from fedward_core.study.charter import Charter
from fedward_core.study.recalibration import base_faults, departures
from fedward_core.study.release import (
    MANIFEST_FILE,
    MODEL_CARD_FILE,
    WEIGHTS_FILE,
    SignedManifest,
    read_release,
)
from fedward_strategies.audit.record import PartyRecord
from fedward_strategies.audit.results import COORDINATOR, Check, Log
from fedward_strategies.audit.safe_read import fault_of, load_small
from fedward_strategies.audit.transcript import Transcript
from fedward_strategies.evidence import contradictions


def check_release(record: PartyRecord, study: Transcript) -> None:
    files, keeper = record.files(study), record.name(record.keeper)
    if record.is_coordinators and load_small(Charter, files.charter) != study.charter:
        study.fail(Check.REPLAY, keeper, fault_of(files.charter))
    if record.is_coordinators and load_small(SignedManifest, files.base) != study.base:
        study.fail(Check.REPLAY, keeper, fault_of(files.base))
    for fault in dict.fromkeys(_base_faults(record, study)):
        study.fail(Check.REPLAY, COORDINATOR, fault)
    for message in study.messages():
        if isinstance(message.body, Close):
            for fault in _close_faults(study, message, message.body):
                study.fail(Check.REPLAY, COORDINATOR, fault)
    for site, closed in study.signed(Closed):
        witnessed = record.messages.get(closed.witnessed)
        if witnessed is None or not isinstance(witnessed.body, Close):
            study.fail(Check.REPLAY, site, "It countersigned a release that is not in the ledger.")
    # A party stores the release before anyone countersigns it, so until then it may be missing.
    if study.bodies(Closed) or (files.release / MANIFEST_FILE).exists():
        if damage := _folder_fault(files.release, [study]):
            study.fail(Check.REPLAY, keeper, damage)
    elif study.bodies(Close):
        study.log.skip(Check.REPLAY, f"Study {study.label}: Its release is not stored yet.")


def check_release_folder(record: PartyRecord, folder: Path, log: Log) -> None:
    """A copy of a release that lies outside the record, such as the one in clinical use."""
    if fault := _folder_fault(folder, list(record.studies.values())):
        log.fail(Check.REPLAY, f"the keeper of {folder}", fault)


def _base_faults(record: PartyRecord, study: Transcript) -> Iterator[str]:
    for opened in study.bodies(Open):
        yield from base_faults(study.charter, opened.base)
    if study.base is None:
        return
    base = study.base.manifest
    trained = record.studies.get(base.charter.digest())
    released = [close.release.manifest for close in trained.bodies(Close)] if trained else []
    # A site that did not train has no record of the base. The coordinator has, of its own.
    is_own = record.is_coordinators and base.charter.coordinator == study.charter.coordinator
    if base not in released and (released or is_own):
        which = "base" if study.charter.base else "starting"
        yield f"The {which} release is not one that the ledger records."
    for step in study.steps if study.charter.keeps_model else ():
        for sent in study.bodies(Compute, step):
            yield from departures(base, sent.request)


def _close_faults(study: Transcript, message: Message, close: Close) -> Iterator[str]:
    manifest, payload = close.release.manifest, message.entry.payload
    if manifest != study.bodies(Close)[0].release.manifest:
        yield "It signed two different releases."
    if not is_signed_by(study.charter.coordinator, manifest, close.release.signature):
        yield "It sent a release that lacks its signature."
    # Since protocol 2, each site makes the weights file from its own replay.
    weights = manifest.files.get(WEIGHTS_FILE) if study.charter.has_tags else None
    sent = {
        WEIGHTS_FILE: weights or (payload.sha256 if payload else None),
        MODEL_CARD_FILE: sha256(close.model_card.encode()),
    }
    if sent != manifest.files:
        yield "It sent other files than the release names."
    requests = (sent.request for step in study.steps for sent in study.bodies(Compute, step))
    yield from contradictions(manifest, requests, study.base)


def _folder_fault(folder: Path, studies: list[Transcript]) -> str | None:
    try:
        manifest = read_release(folder).manifest
    except FedwardError as error:
        return f"In {folder}: {error.cause}"
    if all(manifest != close.release.manifest for s in studies for close in s.bodies(Close)):
        return f"{folder} is not the release that the ledger records."
    return None

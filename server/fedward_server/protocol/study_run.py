"""Runs a study from wherever it stands to its signed release."""

from collections.abc import Callable
from dataclasses import dataclass

from fedward_core.files import sha256
from fedward_core.protocol.messages import (
    Close,
    Closed,
    Joined,
    Open,
    Request,
    Summed,
    require_current_protocol,
)
from fedward_core.study.charter import Charter
from fedward_core.study.recalibration import read_base
from fedward_core.study.release import SignedManifest, write_release
from fedward_server.home import CoordinatorHome
from fedward_server.protocol.catch_up import SumRelay
from fedward_server.protocol.model_card import model_card
from fedward_server.protocol.secure_sum import SumCollector
from fedward_server.protocol.session import Reply, Session
from fedward_strategies.driver import StudyState, SumResult, drive
from fedward_strategies.evidence import History, initial_state, manifest_of, release_files
from fedward_strategies.recipes import stages_of
from fedward_strategies.secure_sum.cohort import agrees_to_exposure

Observer = Callable[[Request, StudyState], None]
"""Told of each step as it begins, with what is known by then."""


@dataclass(frozen=True)
class Outcome:
    """A finished study, as the coordinator knows it."""

    charter: Charter
    state: StudyState
    sums: tuple[Summed, ...]
    undelivered: tuple[str, ...] = ()
    """Sites that were away at the end. Running the study again hands them their release."""


class StudyRun:
    """Open, drive, close. Each picks up from the ledger, and repeats nothing that is done."""

    def __init__(self, home: CoordinatorHome, session: Session) -> None:
        self._home = home
        self._session = session
        self._charter = session.charter
        self._digest = self._charter.digest()
        self._files = home.study(self._digest)
        self._base = read_base(self._charter, self._files.path)
        # A `close` holds the charter itself, and a study's other entries hold its hash.
        own = session.ledger.mentioning(self._digest.encode(), self._charter.canonical())
        self.history = History(self._charter, own)
        if self.history.close is None:
            require_current_protocol(self._charter)
        self._relay = SumRelay(session, self._files, self.history)

    def open(self) -> None:
        """Have the consent of the whole roster, whatever the quorum, and of any site exposed."""
        history, roster = self.history, self._charter.sites
        if history.outcomes:
            return
        # What a site requires may have changed since a start that failed.
        is_afresh = history.attempts or self._unasked()
        self._offer([site for site in roster if is_afresh or site not in history.joined])
        self._session.omitted.update(unasked := self._unasked())
        self._offer(list(unasked), singles_out=True)

    def _unasked(self) -> dict[str, str]:
        """The sites that the study would expose and that have yet to agree, with their keys."""
        charter, joined = self._charter, self.history.joined
        bodies = (message.body for site, message in joined.items() if site in charter.sites)
        named = (
            each for body in bodies if isinstance(body, Joined) for each in body.omitted.items()
        )
        return {s: key for s, key in named if not agrees_to_exposure(joined, s, key, charter)}

    def _offer(self, sites: list[str], singles_out: bool = False) -> None:
        def has_joined(reply: Reply) -> bool:
            body = reply.message.body
            return isinstance(body, Joined) and body.charter == self._digest and bool(body.key)

        if sites:
            positions = self._files.positions
            payload = positions.read_bytes() if positions.exists() else b""
            packet = self._session.ledger.send(
                Open(charter=self._charter, base=self._base, singles_out=singles_out), payload
            )
            for reply in self._session.ask(dict.fromkeys(sites, packet), has_joined):
                self.history.joined[reply.site] = reply.message

    def drive(self, observe: Observer) -> StudyState:
        collector = SumCollector(self._session, self._files, self.history, self._relay)

        def source(request: Request, state: StudyState) -> SumResult | None:
            observe(request, state)
            return collector.total(request)

        return drive(stages_of(self._charter), initial_state(self._charter, self._files), source)

    def close(self, state: StudyState) -> Outcome:
        """Publish the release, hand it to the sites, and have each countersign the ledger."""
        charter, history = self._charter, self.history
        if state.census:
            state.census.save(self._files.census)
            return Outcome(charter, state, tuple(history.sums.values()))
        # A newer fedward could word the card differently, and a study has one release.
        base = self._base.manifest if self._base and charter.base else None
        stored = self._home.licence(self._digest)
        licence = stored.read_text("utf-8") if stored.exists() else None
        card = (
            history.close.model_card if history.close else model_card(charter, state, base, licence)
        )
        files = release_files(charter, state, card)
        manifest = manifest_of(charter, state, {name: sha256(file) for name, file in files.items()})
        if history.close:
            manifest = history.close.release.manifest
        signed = SignedManifest(manifest=manifest, signature=self._home.identity().sign(manifest))
        close = Close(release=signed, model_card=card)
        verified = tuple(summed.total for summed in history.sums.values())

        def countersigns(reply: Reply) -> bool:
            witnessed = sha256(reply.request.header)
            closed = Closed(charter=self._digest, witnessed=witnessed, sums=verified)
            return reply.message.body == closed

        # A site that missed the release of an older protocol cannot replay it.
        sites = [site for site in charter.sites if site not in history.closed and charter.has_tags]
        spare = len(sites) if charter.quorum < len(charter.sites) else 0
        replies = self._relay.ask(sites, close, countersigns, spare)
        # After the ledger, so that no release ever exists without its entry.
        write_release(self._files.release, signed, files)
        history.closed.update(reply.site for reply in replies)
        undelivered = tuple(sorted(charter.sites.keys() - history.closed))
        return Outcome(charter, state, tuple(history.sums.values()), undelivered)

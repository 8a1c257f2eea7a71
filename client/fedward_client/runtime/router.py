"""A running site: passes the coordinator's verified messages to the studies it has approved."""

import threading

from fedward_client.consent.approval import accepts_exposure, omission_file, standing_approval
from fedward_client.consent.overlap import omitted_sites
from fedward_client.consent.starting_weights import keep_positions
from fedward_client.home import Approval, SiteHome
from fedward_client.protocol.gate import Answer, OutboundGate
from fedward_client.protocol.home_summary import HomeClaimant
from fedward_client.protocol.participant import Participant
from fedward_client.protocol.study_key import joining
from fedward_client.runtime.executor import LazyStudyWork, OpenWork, TaskExecutor
from fedward_client.runtime.offers import ConsentVersion, Offers
from fedward_client.runtime.scheduled_drift import ScheduledDrift
from fedward_client.runtime.status import StatusWriter
from fedward_core.files import Bytes, sha256
from fedward_core.protocol.heartbeat import Activity, Heartbeat
from fedward_core.protocol.ledger import Ledger
from fedward_core.protocol.messages import (
    Close,
    Closed,
    Code,
    Compute,
    Joined,
    Mask,
    Message,
    Open,
    Refusal,
    Reveal,
)

MODELS_KEPT = 2
"""One study may finish a sum while the next begins, and each needs its key and model."""


class MessageRouter:
    """The running site: its ledger, its outbound gate, and a participant for each study."""

    def __init__(
        self, home: SiteHome, open_work: OpenWork, stop: threading.Event | None = None
    ) -> None:
        self._home = home
        self._membership = home.member()
        self._ledger = Ledger(home.ledger, home.identity(), sole=True)
        self.claimant = HomeClaimant(home, self._ledger)
        self._offers = Offers(home)
        self._participants: dict[str, Participant] = {}
        self._approved: tuple[str, ConsentVersion, Approval, str] | None = None
        """The latest study's approval and its hash, which take milliseconds to work out."""
        self._told: tuple[bool, tuple[str, ...]] = (False, ())
        self.status = StatusWriter(home.status)
        self.executor = TaskExecutor(home, open_work, self.status, stop or threading.Event())
        self.gate = OutboundGate(
            self._ledger, self._membership.coordinator, self._handle, self.status.fault
        )
        self.drift = ScheduledDrift(home, self.executor, self.gate, self.status)

    def close(self) -> None:
        self._ledger.close()

    def headers(self) -> dict[str, str]:
        activity, quarters = self.executor.activity()
        unapproved = self._offers.unapproved()
        self._told = (activity == Activity.PAUSED, unapproved)
        heartbeat = Heartbeat(
            activity=activity,
            quarters=quarters,
            unapproved=unapproved,
            declined=tuple(id_ for id_ in unapproved if self._home.study(id_).declined.exists()),
            shared=self.drift.shared,
        )
        return self.gate.headers(heartbeat)

    def has_news(self) -> bool:
        """Whether staff have approved, paused or resumed since the last heartbeat.

        Progress is no news: the exact moment of each quarter would count the site's batches.
        """
        return self._told != (self._home.paused.exists(), self._offers.unapproved())

    def _handle(self, message: Message, payload: Bytes) -> Answer:
        answer = self._answer(message, payload)
        self.status.idle()
        return answer

    def _answer(self, message: Message, payload: Bytes) -> Answer:
        match body := message.body:
            case Open():
                return self._join(body, payload)
            case Compute():
                return self._compute(body, payload)
            case Mask():
                return self._participant(body.context.charter).contributor.mask(body)
            case Reveal():
                return self._participant(body.context.charter).contributor.reveal(body)
            case Close():
                charter = body.release.manifest.charter.digest()
                answer = self._participant(charter).close(body, payload, message.digest())
                if isinstance(answer, Closed):
                    self._forget(charter)
                return answer
        raise Refusal(Code.BAD_MESSAGE, f"A coordinator does not send '{body.kind}'.")

    def _join(self, offer: Open, payload: Bytes) -> Joined:
        charter = offer.charter.digest()
        self._offers.keep(offer.charter, offer.base)
        keep_positions(self._home, payload)
        folder, accepts = self._home.study(charter), True
        if not omission_file(folder).exists():
            accepts = accepts_exposure(folder, offer.singles_out)
            self._approval(charter)
        joined = joining(self._home.identity(), charter, omitted_sites(self._home, charter))
        return joined.model_copy(update={"accepts_exposure": accepts})

    def _compute(self, message: Compute, payload: Bytes) -> Answer:
        charter = message.context.charter
        consent = self._offers.consent(charter)
        participant = self._participant(charter)
        try:
            return participant.compute(message, payload)
        except Refusal as refusal:
            if refusal.code == Code.NOT_APPROVED:
                self._offers.note_refusal(charter, consent)
            raise

    def _approval(self, charter: str) -> Approval:
        # Read first, so that an approval that comes meanwhile is never taken for one refused.
        consent = self._offers.consent(charter)
        try:
            if self._approved is None or self._approved[:2] != (charter, consent):
                approval = standing_approval(self._home, charter)
                self._approved = (charter, consent, approval, approval.digest())
            return self._approved[2]
        except Refusal:
            self._offers.note_refusal(charter, consent)
            if self._forget(charter):
                self.executor.clear()
            raise

    def _participant(self, charter: str) -> Participant:
        approval = self._approval(charter)
        assert self._approved is not None
        self.executor.require_unpaused()
        withdrawn = self._home.withdrawn.read_bytes() if self._home.withdrawn.exists() else b""
        stamp = sha256(self._approved[3].encode() + withdrawn)
        work = LazyStudyWork(self.executor, approval, stamp)
        participant = self._forget(charter) or Participant(
            approval.charter, self._home, work, stamp
        )
        participant.work, participant.contributor.stamp = work, stamp
        latest = [*self._participants.items(), (charter, participant)]
        self._participants = dict(latest[-MODELS_KEPT:])
        return participant

    def _forget(self, charter: str) -> Participant | None:
        return self._participants.pop(charter, None)

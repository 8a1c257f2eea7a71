"""A running site: passes the coordinator's verified messages to the studies it has approved."""

from collections.abc import Callable

from fedward_client.gate import Answer, Gate
from fedward_client.home import Approval, Membership, SiteHome
from fedward_client.participant import Participant, Work
from fedward_client.status import StatusWriter
from fedward_core.files import Bytes
from fedward_core.ledger import Ledger
from fedward_core.messages import (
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
from fedward_core.progress import Progress

OpenWork = Callable[[SiteHome, Approval, Progress], Work]


class Site:
    def __init__(self, home: SiteHome, open_work: OpenWork) -> None:
        self._home = home
        self._open_work = open_work
        self._membership = Membership.load(home.membership)
        self._ledger = Ledger(home.ledger, home.identity(), sole=True)
        self.status = StatusWriter(home.status)
        self._participants: dict[str, Participant] = {}
        self.gate = Gate(
            self._ledger, self._membership.coordinator, self._handle, self.status.fault
        )

    def close(self) -> None:
        self._ledger.close()

    def _handle(self, message: Message, payload: Bytes) -> Answer:
        answer = self._answer(message, payload)
        self.status.idle()
        return answer

    def _answer(self, message: Message, payload: Bytes) -> Answer:
        match body := message.body:
            case Open():
                self._participant(charter := body.charter.digest())
                return Joined(charter=charter)
            case Compute():
                return self._participant(body.context.charter).compute(body, payload)
            case Mask():
                return self._participant(body.context.charter).contributor.mask(body)
            case Reveal():
                return self._participant(body.context.charter).contributor.reveal(body)
            case Close():
                charter = body.release.manifest.charter.digest()
                self._participant(charter).close(body, payload)
                del self._participants[charter]
                return Closed(charter=charter, witnessed=message.digest())
        raise Refusal(Code.BAD_MESSAGE, f"A coordinator does not send '{body.kind}'.")

    def _participant(self, charter: str) -> Participant:
        if charter not in self._participants:
            folder = self._home.study(charter)
            approval = Approval.load(folder.approval) if folder.approval.exists() else None
            if approval is None or approval.charter.digest() != charter:
                raise Refusal(Code.NOT_APPROVED, "The site has not approved this study.")
            work = self._open_work(self._home, approval, self.status.progress)
            name = self._membership.name
            self._participants[charter] = Participant(approval.charter, name, folder, work)
        return self._participants[charter]

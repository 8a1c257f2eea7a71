"""The coordinator's signed, recorded exchanges with the sites of one study."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from fedward_core.errors import FedwardError
from fedward_core.files import Bytes, sha256
from fedward_core.protocol.ledger import Ledger
from fedward_core.protocol.messages import Code, Message, Refusal, Refused
from fedward_core.study.charter import Charter
from fedward_core.transport.packet import Packet

log = logging.getLogger(__name__)

Exchange = Callable[[Mapping[str, Packet], int], Iterator[tuple[str, Packet]]]
"""Sends each site its packet, and yields each site's reply as it arrives.

Once it has yielded as many as its second argument, it may give up on sites that are away.
"""

MAX_BAD_REPLIES = 3
UNTIL_THE_SITE_SAYS = (Code.NOT_APPROVED, Code.PAUSED)

_REMEDIES = {
    Code.NOT_APPROVED: "Ask the site to approve this study as it now stands.",
    Code.PAUSED: "Ask the site to end its pause.",
    Code.DATA_UNUSABLE: "The data that the site approved has changed or cannot be read. Ask it to "
    "put that right and then resume, or launch a new study.",
    Code.OUT_OF_RANGE: "Its training may have diverged: lower 'learning_rate' in the study file.",
    Code.BAD_MESSAGE: "Check that the site runs the same version of fedward.",
}


class SiteRefused(FedwardError):
    def __init__(self, site: str, code: Code) -> None:
        self.site = site
        self.code = code
        self.advice = _REMEDIES.get(code)
        super().__init__(
            f"The site {site} refused the coordinator's request ({code}).",
            self.advice or "Ask the site for the reason, which 'fedward site status' shows there.",
        )


class BadReply(FedwardError):
    def __init__(self, site: str, fault: str) -> None:
        super().__init__(
            f"The reply of the site {site} cannot be used. {fault}",
            "Check that the site runs the same version of fedward, then resume the study.",
        )


@dataclass(frozen=True)
class Reply:
    site: str
    message: Message
    payload: Bytes


@dataclass(frozen=True)
class Session:
    charter: Charter
    ledger: Ledger
    exchange: Exchange
    waits_for_approval: bool = False
    """Whether to ask again a site that is paused or has yet to approve.

    The exchange must then hold the request back until the site is ready for it.
    """
    faults: dict[str, str] = field(default_factory=dict)
    """Why each site that is being done without last failed."""

    def ask(
        self,
        packets: Mapping[str, Packet],
        answers: Callable[[Reply], bool],
        spare: int = 0,
        tolerated: tuple[Code, ...] = (),
    ) -> Iterator[Reply]:
        """The verified replies of all but at most `spare` sites.

        Each is one that `answers` the request, or a refusal with a `tolerated` code.
        """
        pending, bad_replies = dict(packets), Counter[str]()
        while pending:
            heard, again = False, False
            for site, packet in self.exchange(dict(pending), max(0, len(pending) - spare)):
                heard = True
                try:
                    reply = self._verified(site, packet, pending[site], answers, tolerated)
                except (BadReply, SiteRefused) as error:
                    if self._asks_again(site, error, bad_replies):
                        again = True
                        continue
                    self.faults[site] = error.cause
                    if not spare:
                        raise
                    log.warning("%s Going on without it.", error.cause)
                    del pending[site]
                    spare -= 1
                else:
                    del pending[site]
                    self.faults.pop(site, None)
                    yield reply
            if not again and len(pending) <= spare:
                return
            if not heard:
                raise FedwardError(
                    f"No answer came from {', '.join(pending)}.",
                    "Resume the study once it is back.",
                )

    def _asks_again(self, site: str, error: FedwardError, bad_replies: Counter[str]) -> bool:
        if isinstance(error, SiteRefused):
            return self.waits_for_approval and error.code in UNTIL_THE_SITE_SAYS
        log.warning("%s", error.cause)
        bad_replies[site] += 1
        return bad_replies[site] < MAX_BAD_REPLIES

    def _verified(
        self,
        site: str,
        packet: Packet,
        request: Packet,
        answers: Callable[[Reply], bool],
        tolerated: tuple[Code, ...],
    ) -> Reply:
        try:
            message = self.ledger.receive(packet, self.charter.sites[site])
        except Refusal as refusal:
            raise BadReply(site, refusal.detail) from refusal
        reply = Reply(site, message, packet.payload)
        if isinstance(message.body, Refused):
            if message.body.request != sha256(request.header):
                raise BadReply(site, "It refuses another message than the one it was sent.")
            if message.body.code not in tolerated:
                raise SiteRefused(site, message.body.code)
        elif not answers(reply):
            raise BadReply(site, f"Its '{message.body.kind}' does not answer what it was asked.")
        return reply

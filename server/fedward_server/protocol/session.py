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
from fedward_core.transport.packet import NO_ROOM, Packet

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
    "put that right, or to approve again if nothing was summed yet. Then resume the study.",
    Code.OUT_OF_RANGE: "Its training may have diverged: lower 'learning_rate' in the study file.",
    Code.BAD_MESSAGE: "Check that the site runs the same version of fedward.",
    Code.OMITTED_SITE: "The study repeats one with other sites. Resume it, and those that it "
    "adds or leaves out are asked to agree.",
    Code.DISK_FULL: "Ask the site to free some space in its home, then resume the study. Every "
    "finished round is kept.",
    Code.FORGED_SUM: "Run 'fedward audit' on the coordinator's home. If it finds no fault, a site "
    "sent a false tag. This study cannot be resumed.",
    Code.IMPLAUSIBLE_SUM: "One site's training has gone wrong, and secure sums hide which. Have "
    "each run 'fedward check' and 'fedward site doctor', then launch a new study.",
    Code.LABELS_DISAGREE: "This does not show who is wrong. Have every site compare its labels "
    "with the study's classes, using 'fedward check', then launch a new study.",
}
_CAUSES = {
    Code.DISK_FULL: "The disk of the site {} is full.",
    Code.FORGED_SUM: "The study has stopped for good: the site {} was sent a sum that is not the "
    "sum of what the sites sent (forged-sum).",
    Code.IMPLAUSIBLE_SUM: "The study has stopped for good: the site {} found a sum far larger than "
    "honest updates give (implausible-sum).",
    Code.LABELS_DISAGREE: "The study has stopped for good, because the sites' labels disagree: "
    "what the others have learnt contradicts the labels of the site {} (labels-disagree).",
}


class SiteRefused(FedwardError):
    """A site answered with one of the protocol's refusal codes."""

    def __init__(self, site: str, code: Code) -> None:
        self.site = site
        self.code = code
        self.advice = _REMEDIES.get(code)
        super().__init__(
            _CAUSES.get(code, "The site {} refused the coordinator's request ({}).").format(
                site, code
            ),
            self.advice or "Ask the site for the reason, which 'fedward site status' shows there.",
        )


class BadReply(FedwardError):
    """A site's reply is malformed, unsigned, or no answer to what it was asked."""

    def __init__(self, site: str, fault: str) -> None:
        super().__init__(
            f"The reply of the site {site} cannot be used. {fault}",
            "Check that the site runs the same version of fedward, then resume the study.",
        )


@dataclass(frozen=True)
class Reply:
    """A site's verified message, and the packet that it answers."""

    site: str
    message: Message
    payload: Bytes
    request: Packet


@dataclass(frozen=True)
class Session:
    """Asks the sites of one study, and verifies and records their replies."""

    charter: Charter
    ledger: Ledger
    exchange: Exchange
    waits_for_approval: bool = False
    """Whether to ask again a site that is paused or has yet to approve.

    The exchange must then hold the request back until the site is ready for it.
    """
    faults: dict[str, str] = field(default_factory=dict)
    """Why each site that is being done without last failed."""
    omitted: dict[str, str] = field(default_factory=dict)
    """The keys of sites outside the roster whose approval the study needs."""

    def ask(
        self,
        packets: Mapping[str, Packet],
        answers: Callable[[Reply], bool],
        spare: int = 0,
        tolerated: tuple[Code, ...] = (),
        follow_up: Callable[[Reply], Packet | None] = lambda reply: None,
    ) -> Iterator[Reply]:
        """The verified replies of all but at most `spare` sites.

        Each is one that `answers` the request, or a refusal with a `tolerated` code. A reply
        for which `follow_up` gives a packet is no answer yet: that packet is sent next.
        """
        pending, bad_replies = dict(packets), Counter[str]()
        while pending:
            heard, again = False, False
            for site, packet in self.exchange(dict(pending), max(0, len(pending) - spare)):
                heard = True
                try:
                    reply = self._verified(site, packet, pending[site])
                    if further := follow_up(reply):
                        pending[site], again = further, True
                        continue
                    _require_answer(reply, answers, tolerated)
                except (BadReply, SiteRefused) as error:
                    if self._asks_again(site, error, bad_replies):
                        again = True
                        continue
                    self.faults[site] = error.cause
                    if not spare or (isinstance(error, SiteRefused) and error.code.is_final):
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

    def _verified(self, site: str, packet: Packet, request: Packet) -> Reply:
        if packet.header == NO_ROOM:
            raise SiteRefused(site, Code.DISK_FULL)
        try:
            message = self.ledger.receive(
                packet, self.charter.sites.get(site) or self.omitted[site]
            )
        except Refusal as refusal:
            raise BadReply(site, refusal.detail) from refusal
        return Reply(site, message, packet.payload, request)


def _require_answer(
    reply: Reply, answers: Callable[[Reply], bool], tolerated: tuple[Code, ...]
) -> None:
    site, body = reply.site, reply.message.body
    if isinstance(body, Refused):
        if body.request != sha256(reply.request.header):
            raise BadReply(site, "It refuses another message than the one it was sent.")
        if body.code not in tolerated:
            raise SiteRefused(site, body.code)
    elif not answers(reply):
        raise BadReply(site, f"Its '{body.kind}' does not answer what it was asked.")

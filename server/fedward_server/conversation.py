"""The coordinator's signed, recorded exchanges with the sites of one study."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from fedward_core.charter import Charter
from fedward_core.errors import FedwardError
from fedward_core.files import Bytes, sha256
from fedward_core.ledger import Ledger
from fedward_core.messages import Code, Message, Refusal, Refused
from fedward_core.packet import Packet

Exchange = Callable[[Mapping[str, Packet]], Iterator[tuple[str, Packet]]]
"""Sends each site its packet, and yields each site's reply as it arrives."""

_REMEDIES = {
    Code.NOT_APPROVED: "Ask the site to approve this study as it now stands.",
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
            self.advice or "Ask the site for the reason, which is in its status.json.",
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
class Conversation:
    charter: Charter
    ledger: Ledger
    exchange: Exchange

    def ask(
        self, packets: Mapping[str, Packet], tolerated: tuple[Code, ...] = ()
    ) -> Iterator[Reply]:
        """Each site's verified reply. A refusal raises, unless its code is `tolerated`."""
        for site, packet in self.exchange(packets):
            try:
                message = self.ledger.receive(packet, self.charter.sites[site])
            except Refusal as refusal:
                raise BadReply(site, refusal.detail) from refusal
            if isinstance(message.body, Refused):
                if message.body.request != sha256(packets[site].header):
                    raise BadReply(site, "It refuses another message than the one it was sent.")
                if message.body.code not in tolerated:
                    raise SiteRefused(site, message.body.code)
            yield Reply(site, message, packet.payload)

    def ask_all(self, packet: Packet) -> Iterator[Reply]:
        return self.ask(dict.fromkeys(self.charter.sites, packet))

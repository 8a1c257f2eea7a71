"""Sends each site the sums that its replay lacks, along with a request or the release."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator

from fedward_core.files import Bytes, sha256
from fedward_core.protocol.messages import (
    Behind,
    CatchUp,
    Close,
    Code,
    Compute,
    PastSum,
    Refused,
    Step,
)
from fedward_core.transport.packet import Packet
from fedward_server.protocol.session import BadReply, Reply, Session
from fedward_strategies.consortium.backbone_part import backbone_of, backbone_size, rest_of
from fedward_strategies.evidence import History, StudyFiles, read_evidence

MAX_STEPS = 100
MAX_BYTES = 256 * 2**20
"""Of one message, which carries at least one sum. A site that is further behind asks again."""
MAX_SETBACKS = 20


class SumRelay:
    """Knows how far each site has replayed one study, and reads what it lacks from disk."""

    def __init__(self, session: Session, files: StudyFiles, history: History) -> None:
        self._session = session
        self._files = files
        self._history = history
        self._replayed: dict[str, int | None] = {}
        self._latest: tuple[Step, Bytes] | None = None

    def keep(self, step: Step, total: Bytes) -> None:
        """The newest sum, which every site needs next."""
        self._latest = (step, total)

    def ask(
        self,
        sites: Collection[str],
        body: Compute | Close,
        answers: Callable[[Reply], bool],
        spare: int,
        tolerated: tuple[Code, ...] = (),
    ) -> Iterator[Reply]:
        """As `Session.ask`, but a site that is behind is brought up to date first.

        The message is in the ledger when this returns, and is sent as the replies are read.
        """
        done, setbacks = len(self._history.outcomes), Counter[str]()
        packets: dict[tuple[int | None, bool], Packet] = {}
        lacking: set[str] = set()  # The sites that have kept no copy of the backbone.

        def packet_for(site: str) -> Packet:
            # A resumed coordinator sends nothing until the site says what it lacks.
            replayed = self._replayed.setdefault(site, done or None)
            if (key := (replayed, replayed is None and site in lacking)) not in packets:
                catch_up, payload = self._since(*key)
                sent = body.model_copy(update={"catch_up": catch_up})
                packets[key] = self._session.ledger.send(sent, payload)
            return packets[key]

        def follow_up(reply: Reply) -> Packet | None:
            if not isinstance(behind := reply.message.body, Behind):
                return None
            was = self._replayed[reply.site]
            setbacks[reply.site] += behind.steps is None or behind.steps <= (was or 0)
            if (behind.steps or 0) > done or setbacks[reply.site] > MAX_SETBACKS:
                raise BadReply(reply.site, "Its replay of the study does not move on.")
            if was is None and behind.steps is None:
                lacking.add(reply.site)
            packets.pop((was, False), None)  # Or a long catch-up would hold every sum in memory.
            self._replayed[reply.site] = behind.steps
            return packet_for(reply.site)

        def noted(reply: Reply) -> Reply:
            if not isinstance(reply.message.body, Refused):
                self._replayed[reply.site] = done
            return reply

        first = {site: packet_for(site) for site in sites}
        return map(noted, self._session.ask(first, answers, spare, tolerated, follow_up))

    def _since(self, replayed: int | None, is_whole: bool) -> tuple[CatchUp, Bytes]:
        parts: list[Bytes] = []
        layout, backbone = self._session.charter.layout, None
        if replayed is None:
            weights = self._session.charter.initial_weights
            parts.append(read_evidence(self._files.initial_weights, weights))
            if backbone_size(layout) and not is_whole:
                backbone, parts = sha256(backbone_of(layout, parts[0])), [rest_of(layout, parts[0])]
        first = replayed or 0
        steps: list[PastSum | None] = []
        for origin in self._history.outcomes[first : first + MAX_STEPS]:
            if sum(map(len, parts)) > MAX_BYTES:
                break
            if origin:
                parts.append(self._total(origin.context.step))
            steps.append(PastSum(origin=origin, size=len(parts[-1])) if origin else None)
        catch_up = CatchUp(
            weights=replayed is None, backbone=backbone, first=first, steps=tuple(steps)
        )
        return catch_up, parts[0] if len(parts) == 1 else b"".join(parts)

    def _total(self, step: Step) -> Bytes:
        if self._latest and self._latest[0] == step:
            return self._latest[1]
        return read_evidence(self._files.total(step), self._history.sums[step].total)

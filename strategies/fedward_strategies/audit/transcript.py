"""One study's signed messages, as far as one party's record holds them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeVar

from fedward_core.protocol.messages import (
    Abandoned,
    Approved,
    Behind,
    Body,
    Close,
    Closed,
    CoordinatorBody,
    DriftVerdict,
    Joined,
    Message,
    Open,
    Pruned,
    Received,
    Refused,
    Restored,
    Step,
    Summed,
)
from fedward_core.study.charter import Charter
from fedward_core.study.release import SignedManifest
from fedward_strategies.audit.results import COORDINATOR, Check, Log

B = TypeVar("B", bound=Body)


class Transcript:
    """The messages of one study in one record, by step, each from a party that may send it."""

    def __init__(self, charter: Charter, messages: Iterable[Message], log: Log) -> None:
        self.charter = charter
        self.digest = charter.digest()
        self.label = label_of(charter)
        self.parties = {key: name for name, key in charter.sites.items()}
        self.parties[charter.coordinator] = COORDINATOR
        self.log = log
        self.strays: list[Message] = []
        """Signed by a key that has no right to say this in this study."""
        self._by_step: dict[Step | None, list[Message]] = defaultdict(list)
        # In each author's own order, whatever the order of arrival.
        for message in sorted(messages, key=lambda message: message.entry.number):
            party = self.parties.get(message.entry.author)
            coordinators = isinstance(message.body, CoordinatorBody | Summed | Abandoned | Pruned)
            if party and (party == COORDINATOR) == coordinators:
                self._by_step[step_of(message.body)].append(message)
            # A site that is left out of a repeat approves it, and says nothing else.
            elif party or not (charter.has_tags and isinstance(message.body, Approved | Joined)):
                self.strays.append(message)

    @property
    def base(self) -> SignedManifest | None:
        """The release that a recalibration was first offered with."""
        return next((opened.base for opened in self.bodies(Open)), None)

    @property
    def steps(self) -> list[Step]:
        """In the order of the plan; any outside it come last."""
        order = {stage: place for place, (stage, _) in enumerate(self.charter.plan)}
        steps = (step for step in self._by_step if step)
        return sorted(steps, key=lambda s: (order.get(s.stage, len(order)), s.stage, s.round))

    def messages(self, step: Step | None = None) -> list[Message]:
        """Those of one step, or those that belong to no step."""
        return self._by_step.get(step, [])

    def signed(self, kind: type[B], step: Step | None = None) -> Iterator[tuple[str, B]]:
        """Each body of this kind, with the party that signed it."""
        for message in self.messages(step):
            if isinstance(message.body, kind):
                yield self.parties[message.entry.author], message.body

    def bodies(self, kind: type[B], step: Step | None = None) -> list[B]:
        return [body for _, body in self.signed(kind, step)]

    def signers(self, kind: type[Body], step: Step | None = None) -> set[str]:
        return {party for party, _ in self.signed(kind, step)}

    def fail(self, check: Check, party: str, detail: str, step: Step | None = None) -> None:
        self.log.fail(check, party, detail, self.label, step)


def label_of(charter: Charter) -> str:
    return f"{charter.study.name} ({charter.digest()[:8]})"


def step_of(body: Body) -> Step | None:
    context = getattr(body, "context", None)
    return context.step if context else None


def charter_of(body: Body) -> str | None:
    """The hash of the study that a message names."""
    match body:
        case Open():
            return body.charter.digest()
        case Close():
            return body.release.manifest.charter.digest()
        case Approved() | Behind() | Joined() | Closed() | Pruned() | DriftVerdict():
            return body.charter
        case Refused() | Received() | Restored():
            return None
    return body.context.charter

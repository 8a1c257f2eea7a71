"""A site's own replay of a study, from sums that it has verified.

The replay lives in memory only. After a restart the coordinator, which keeps every sum as
evidence, sends them again.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from fedward_client.consortium.backbones import BackboneStore
from fedward_core.errors import FedwardError
from fedward_core.files import Bytes, sha256
from fedward_core.protocol.messages import CatchUp, Code, PastSum, Refusal, Request
from fedward_core.study.charter import Charter
from fedward_core.study.release import SignedManifest
from fedward_strategies.consortium.backbone_part import backbone_size
from fedward_strategies.driver import StudyState, SumResult, drive
from fedward_strategies.evidence import starting_state
from fedward_strategies.recipes import stages_of
from fedward_strategies.secure_sum.cohort import quorum_for
from fedward_strategies.secure_sum.fixed_point import as_words, size_in_bytes
from fedward_strategies.secure_sum.tags import has_true_tag


@dataclass(frozen=True)
class Position:
    """Where a replay stands: what is known, and what the plan asks for next, if anything."""

    state: StudyState
    request: Request | None


class _Waiting(Exception):
    def __init__(self, position: Position) -> None:
        self.position = position


class Replay:
    """Folds the sums that the coordinator sends with the study's own stages."""

    def __init__(
        self, charter: Charter, base: SignedManifest | None, backbones: BackboneStore
    ) -> None:
        self.position: Position | None = None
        """None until the initial weights have come."""
        self.steps = 0
        self.sums: list[str] = []
        """The hash of each sum so far."""
        self._charter = charter
        self._digest = charter.digest()
        self._base = base
        self._backbones = backbones
        self._stages = stages_of(charter)

    def catch_up(
        self,
        sent: CatchUp,
        payload: memoryview,
        study_key: Callable[[], bytes],
        check: Callable[[Request, SumResult | None], None],
    ) -> None:
        """Take from `payload` whatever comes next. `check` may refuse a verified step."""
        layout = self._charter.layout
        start = sent.weights * (4 * layout.size() - (backbone_size(layout) if sent.backbone else 0))
        if start + sum(past.size for past in sent.steps if past) != len(payload):
            raise Refusal(Code.BAD_MESSAGE, "The payload is not as long as its parts.")
        if sent.weights and self.position is None:
            # A copy, or the weights would keep every sum of the payload in memory.
            weights: Bytes = bytes(payload[:start]) if sent.steps else payload
            if sent.backbone:
                if (whole := self._backbones.completed(layout, sent.backbone, weights)) is None:
                    return
                weights = whole
            if sha256(weights) != self._charter.initial_weights:
                raise Refusal(Code.OUTSIDE_PLAN, "The initial weights are not the approved ones.")
            if not sent.backbone:
                self._backbones.keep(layout, weights)
            self._advance(starting_state(self._charter, weights, self._base), [])
        for number, past in enumerate(sent.steps, sent.first):
            content = payload[start : (start := start + (past.size if past else 0))]
            if self.position is None or number != self.steps:
                continue
            if (request := self.position.request) is None:
                raise Refusal(Code.OUTSIDE_PLAN, "There are more sums than the plan leads to.")
            total = self._verified(request, past, content, study_key())
            check(request, total)
            self._advance(self.position.state, [total], request.step.stage)
            self.steps += 1
            if total:
                self.sums.append(sha256(content))

    def _verified(
        self, request: Request, past: PastSum | None, content: memoryview, study_key: bytes
    ) -> SumResult | None:
        step, ring = request.step, request.ring
        if past is None:
            if quorum_for(self._charter, step) >= len(self._charter.sites):
                raise Refusal(Code.OUTSIDE_PLAN, f"{step} needs every site, and was passed over.")
            return None
        context = past.origin.context
        if (context.charter, context.input) != (self._digest, request.digest()):
            raise Refusal(Code.OUTSIDE_PLAN, f"The sum sent for {step} answers another request.")
        if past.size == size_in_bytes(ring, tagged=True):
            words = as_words(ring, content, tagged=True)
            if has_true_tag(words, study_key, past.origin):
                return SumResult(ring, words, past.origin.absent)
        raise Refusal(
            Code.FORGED_SUM,
            f"The sum for {step} fails its check: it is not the sum of what the sites sent.",
        )

    def _advance(self, state: StudyState, totals: list[SumResult | None], stage: str = "") -> None:
        """Drive the plan from `stage` until it asks for a sum beyond `totals`."""
        unread = deque(totals)

        def source(request: Request, state: StudyState) -> SumResult | None:
            if not unread:
                raise _Waiting(Position(state, request))
            return unread.popleft()

        first = next((n for n, each in enumerate(self._stages) if each.name == stage), 0)
        try:
            self.position = Position(drive(self._stages[first:], state, source), None)
        except _Waiting as waiting:
            self.position = waiting.position
        except FedwardError as error:
            raise Refusal(
                Code.OUTSIDE_PLAN, f"The study should have ended. {error.cause}"
            ) from None

"""A site's part in one approved study: keeping to the plan, and keeping the model current."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from fedward_client.consent.approval import still_consenting
from fedward_client.home import SiteHome
from fedward_client.protocol.secure_sum import SumContributor
from fedward_core.errors import InputError
from fedward_core.files import Bytes
from fedward_core.protocol.messages import (
    Close,
    Code,
    Compute,
    Declined,
    Ready,
    Refusal,
    Request,
    Step,
)
from fedward_core.study.charter import Charter
from fedward_core.study.recalibration import departures, read_base
from fedward_core.study.release import (
    MODEL_CARD_FILE,
    WEIGHTS_FILE,
    Release,
    verified_release,
    write_release,
)
from fedward_strategies.driver import GlobalWeights, StudyState, SumResult
from fedward_strategies.evidence import contradictions
from fedward_strategies.recipes import stages_of
from fedward_strategies.secure_sum.averaging import training_ring, updated
from fedward_strategies.secure_sum.fixed_point import Vector, as_words


class Work(Protocol):
    """What touches patients' data. Only `SumContributor` ever sees the vectors."""

    def vector(self, request: Request, state: StudyState) -> Vector | None: ...

    def finish(self, release: Release) -> None:
        """Work out what stays at the site: its own thresholds, results and drift reference."""


class Participant:
    def __init__(self, charter: Charter, home: SiteHome, work: Work, stamp: str) -> None:
        folder = home.study(charter.digest())
        self.contributor = SumContributor(charter, home.member().name, folder.steps, stamp)
        self._home = home
        self._charter = charter
        self._folder = folder
        self._work = work
        self._base = read_base(charter, folder.path)
        self._stages = {stage.name: stage for stage in stages_of(charter)}
        self._model: GlobalWeights | None = None
        asked = map(Request.load, folder.steps.glob("*.request.json"))
        self._requests = {request.step: request for request in asked}

    def compute(self, message: Compute, payload: Bytes) -> Ready | Declined:
        request = message.request
        self._require_planned(message)
        model = self._model_for(message, payload)
        self._pin(request)
        answer = self.contributor.ready(
            message.context, request.ring, lambda: self._work.vector(request, StudyState(model))
        )
        # Only now, so that an old request sent again cannot take the model back in time.
        self._model = model
        return answer

    def close(self, message: Close, weights_file: Bytes) -> None:
        files = {WEIGHTS_FILE: weights_file, MODEL_CARD_FILE: message.model_card.encode()}
        try:
            release = verified_release(message.release, files)
        except InputError as error:
            raise Refusal(Code.BAD_RELEASE, error.cause) from error
        if self._folder.has_release():
            if self._folder.manifest() != release.manifest:
                raise Refusal(Code.BAD_RELEASE, "The study already has another release.")
            return
        for fault in contradictions(release.manifest, self._requests.values(), self._base):
            raise Refusal(Code.BAD_RELEASE, fault)
        if unfinished := self._unfinished_step():
            raise Refusal(Code.BAD_RELEASE, f"The release comes before the sum for {unfinished}.")
        self._work.finish(release)
        self.contributor.tidy()
        with still_consenting(self._home, self._folder):
            write_release(self._folder.release, message.release, files)

    def _require_planned(self, message: Compute) -> None:
        request, context = message.request, message.context
        if (context.step, context.input) != (request.step, request.digest()):
            raise Refusal(Code.BAD_MESSAGE, "The request is not the one that its context names.")
        stage = self._stages.get(request.step.stage)
        rounds = dict(self._charter.plan).get(request.step.stage, 0)
        if stage is None or request.step.round > rounds or request.ring != stage.ring:
            raise Refusal(Code.OUTSIDE_PLAN, f"The approved plan has no such {request.step}.")
        if self._starts_training(request) and request.weights != self._charter.initial_weights:
            raise Refusal(Code.OUTSIDE_PLAN, "Training must start from the approved weights.")
        for fault in departures(self._base.manifest, request) if self._base else ():
            raise Refusal(Code.OUTSIDE_PLAN, fault)

    def _starts_training(self, request: Request) -> bool:
        """A stage before this one may have been passed over, as pre-training is without clips."""
        training = [name for name, stage in self._stages.items() if stage.ring.averages]
        if request.step.round > 1 or request.step.stage not in training:
            return False
        earlier = set(training[: training.index(request.step.stage)])
        if self._is_always_needed():
            earlier &= {step.stage for step in self._requests}
        return not earlier

    def _pin(self, request: Request) -> None:
        """One request for each step, and one step at a time, fixed before any data is touched.

        Whether a vector is in range is one bit about this site alone. A coordinator that could
        try request after request would learn, for a start, how many patients the site has.
        """
        step = request.step
        if step in self._requests:
            if self._requests[step].digest() != request.digest():
                raise Refusal(Code.OUTSIDE_PLAN, f"{step} was first asked with another input.")
            return
        if self._folder.has_release():
            raise Refusal(Code.OUTSIDE_PLAN, "The study is over.")
        if unfinished := self._unfinished_step():
            raise Refusal(Code.OUTSIDE_PLAN, f"{step} comes before the sum for {unfinished}.")
        rounds_asked = sum(earlier.stage == step.stage for earlier in self._requests)
        if self._is_always_needed() and step.round != rounds_asked + 1:
            raise Refusal(Code.OUTSIDE_PLAN, f"{step} skips a round.")
        request.save(self._folder.steps / f"{step}.request.json")
        self._requests[step] = request

    def _unfinished_step(self) -> Step | None:
        steps = self._requests if self._is_always_needed() else ()
        return next((step for step in steps if not self.contributor.has_finished(step)), None)

    def _is_always_needed(self) -> bool:
        """Under a smaller quorum, a study may rightly move on without this site."""
        return self._charter.quorum >= len(self._charter.sites)

    def _model_for(self, message: Compute, payload: Bytes) -> GlobalWeights:
        model = self._model
        if model and model.digest == message.request.weights:
            return model
        for candidate in self._candidates(message, payload):
            if candidate.digest == message.request.weights:
                return candidate
        raise Refusal(Code.WEIGHTS_MISSING, "The site does not hold the request's weights.")

    def _candidates(self, message: Compute, payload: Bytes) -> Iterator[GlobalWeights]:
        layout, ring = self._charter.layout, message.update
        if ring is None and memoryview(payload).nbytes == 4 * layout.size():
            yield GlobalWeights.of(np.frombuffer(payload, "<f4"))
        elif ring and self._model:
            # A sum names no stage. It is mostly of this one, or else of one before it.
            names = list(self._stages)
            for name in reversed(names[: names.index(message.request.step.stage) + 1]):
                part = layout.of_stage(name)
                if self._stages[name].ring == ring == training_ring(part):
                    yield updated(self._model, SumResult(ring, as_words(ring, payload)), part)

"""Rounds of FedAvg on another part of a model than the stage `train` fits, or for another end."""

from dataclasses import replace

import numpy as np
from pydantic import Field

from fedward_core.protocol.messages import Request
from fedward_core.records import Record
from fedward_core.study.config import Study
from fedward_core.training.site import SiteTrainer, TrainingJob
from fedward_core.training.weights import Layout
from fedward_strategies.driver import StudyState, SumResult, request_of
from fedward_strategies.secure_sum.averaging import LOSSES, noise_in, noisy_ring, updated
from fedward_strategies.stages.updates import round_ring, update_contribution
from fedward_strategies.statistics.noise import Contribution, Exact, Privacy


class PartInputs(Record):
    """The weight of all the sites together: under protocol 2, their patients."""

    examples: int = Field(gt=0)


class TrainPartStage:
    """It changes the tensors that the layout lists under `name`.

    Sites weigh by their examples in `group`, or else by their labelled training examples. The
    stage is passed over if the group has too few sites or patients to be summed.
    """

    def __init__(
        self,
        name: str,
        rounds: int,
        study: Study,
        layout: Layout,
        group: str | None = None,
        *,
        title: str,
        discloses: str,
    ) -> None:
        self.title, self.discloses = title, discloses
        self.name = name
        self.rounds = min(rounds, 1) if study.is_trial else rounds
        self._layout = layout.of_stage(name)
        self._group, self._study = group, study
        self.ring = noisy_ring(self._layout)

    def next(self, state: StudyState) -> Request | None:
        done, count = len(state.sums_of(self.name)), state.trained_on(self._group)
        if done == self.rounds or count is None:
            return None
        ring = round_ring(self._study, self._layout, state, count.sites, done, self.rounds)
        return request_of(self, state, PartInputs(examples=count.examples), done + 1, ring)

    def fold(self, state: StudyState, total: SumResult) -> StudyState:
        state = self._noted(state, None if total.absent else total.decoded(LOSSES).item())
        model = updated(state.model, total, self._layout)
        return replace(state, model=model, update_noise=noise_in(total))

    def skip(self, state: StudyState) -> StudyState:
        return self._noted(replace(state, update_noise=()), None)

    def _noted(self, state: StudyState, loss: float | None) -> StudyState:
        return state.after_sum(self.name, loss)


def part_contribution(
    site: SiteTrainer,
    request: Request,
    study: Study,
    layout: Layout,
    privacy: Privacy,
    job: TrainingJob,
) -> Contribution | None:
    """The site weighs by the patients of the job's rows."""
    assert job.patients is not None, "each patient weighs one"
    if not (patients := len(np.unique(job.patients))):
        return None
    everyone, stage = PartInputs.model_validate(request.inputs).examples, request.step.stage
    update = site.train_part(stage, job, request.step.round)
    part, unvalidated = layout.of_stage(stage), Exact(np.zeros(1), 0)
    return update_contribution(
        update, request.ring, part, patients, everyone, study, privacy, unvalidated
    )

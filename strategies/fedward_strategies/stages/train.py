"""Rounds of local training, averaged by each site's share of the training patients."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
from pydantic import Field

from fedward_core.arrays import Floats
from fedward_core.protocol.messages import Request
from fedward_core.records import Record
from fedward_core.study.config import Study
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels
from fedward_core.training.site import LocalSite, Loss, Objective, TrainingJob
from fedward_core.training.weights import Layout
from fedward_strategies.driver import Best, StudyState, SumResult, request_of
from fedward_strategies.secure_sum.averaging import (
    LOSSES,
    mean_change,
    noise_in,
    noisy_ring,
    updated,
    with_step,
)
from fedward_strategies.stages.updates import loss_deviation, round_ring, update_contribution
from fedward_strategies.statistics.noise import Contribution, Exact, Privacy
from fedward_strategies.statistics.randomised_response import unbiased
from fedward_strategies.statistics.task import Task, task_of
from fedward_strategies.strategy import Strategy, strategy_of

LOSS_CLIP = 4.0


class TrainInputs(Record):
    """What a site needs to weigh its change in a round."""

    training_examples: int = Field(gt=0)
    """Under protocol 2, patients."""
    validation_patients: int = Field(ge=0)
    """Zero if they are too few to be summed."""
    after_whole_round: bool = True


class TrainStage:
    """Rounds in which each site trains locally, and the model takes their weighted mean change."""

    name = "train"
    title = "Training"
    discloses = "the change that this site's patients make to the weights, and the losses"

    def __init__(self, study: Study, layout: Layout, group: str | None = None) -> None:
        """Sites weigh by their examples in `group`, which must hold all the labelled ones."""
        self._group = group
        self.rounds = study.rounds
        self.ring = noisy_ring(layout)
        self._layout = layout
        self._patience = study.patience
        self._study = study

    @cached_property
    def _strategy(self) -> Strategy:
        """Found late, so that a site can read the terms before it installs a plug-in."""
        return strategy_of(self._study, self._layout)

    def next(self, state: StudyState) -> Request | None:
        done = len(state.training_losses)
        if done == self.rounds or state.stopped_early:
            return None
        count = state.trained_on(self._group)
        assert count is not None, "the count has refused too few labelled examples"
        inputs = TrainInputs(
            training_examples=count.examples,
            validation_patients=validation_patients(state),
            after_whole_round=not done or state.training_losses[-1] is not None,
        )
        ring = round_ring(self._study, self._layout, state, count.sites, done, self.rounds)
        return request_of(self, state, inputs, done + 1, ring)

    def fold(self, state: StudyState, total: SumResult) -> StudyState:
        training, validation = (total.decoded(LOSSES + each).item() for each in (0, 1))
        # An absent site adds nothing, which would pass for a fall in the loss.
        whole, layout = not total.absent, self._layout
        state = replace(state, update_noise=noise_in(total))
        state = self._noted(state, training if whole else None, validation if whole else None)
        if state.best and self._has_stalled(state, state.best):
            return replace(state, model=state.best.model, stopped_early=True, memory=())
        if not self._strategy.applies_the_mean:
            number = len(state.training_losses)
            step, memory = self._strategy.step(mean_change(total, layout), state.memory, number)
            state, total = replace(state, memory=memory), with_step(total, step, layout)
        return replace(state, model=updated(state.model, total, layout))

    def skip(self, state: StudyState) -> StudyState:
        """The round was abandoned: it counts, and the model stays as it is."""
        return self._noted(replace(state, update_noise=()), None, None)

    def _noted(
        self, state: StudyState, training: float | None, validation: float | None
    ) -> StudyState:
        """`validation` is the loss of the model that the round began with."""
        best, after_round = state.best, len(state.training_losses)
        state = replace(state, training_losses=(*state.training_losses, training))
        if not validation_patients(state):
            return state
        # The untrained model is no candidate: its flat guesses can have the lowest loss of all.
        is_candidate = self._patience and after_round > 0
        if is_candidate and validation is not None and (best is None or validation < best.loss):
            best = Best(after_round, validation, state.model)
        return replace(state, validation_losses=(*state.validation_losses, validation), best=best)

    def _has_stalled(self, state: StudyState, best: Best) -> bool:
        since = state.validation_losses[best.after_round + 1 :]
        return sum(loss is not None for loss in since) >= self._patience


def validation_patients(state: StudyState) -> int:
    return state.counts[Split.VALIDATION].patients if Split.VALIDATION in state.counts else 0


def clipped_loss(logits: Floats, labels: Labels, task: Task) -> float:
    """Summed over patients."""
    return float(np.minimum(task.patient_losses(logits, labels), LOSS_CLIP).sum())


def train_contribution(
    site: LocalSite,
    request: Request,
    study: Study,
    layout: Layout,
    privacy: Privacy,
    loss: Loss,
    job: TrainingJob | None = None,
    patients: float | None = None,
    validation_loss: Callable[[], float] | None = None,
) -> Contribution | None:
    """The validation loss of the incoming model rides along, to save a sum each round.

    A `job` takes the place of `loss`. `patients` is the site's weight in the stage's group.
    A task without classes gives its own `validation_loss`.
    """
    inputs = TrainInputs.model_validate(
        {key: request.inputs[key] for key in TrainInputs.model_fields}
    )
    everyone, validating = inputs.training_examples, inputs.validation_patients
    training, validation = site.cases(Split.TRAIN), site.cases(Split.VALIDATION)
    if not (patients := training.patient_count if patients is None else patients):
        return None
    task, summed = task_of(study), 0.0
    if validating and len(validation) and validation_loss:
        summed = validation_loss()
    elif validating and len(validation):
        logits = site.validation_logits() + task.log_priors(training)
        summed = float(
            unbiased(lambda each: np.array(clipped_loss(logits, each, task)), validation)
        )
    objective = Objective(loss, study.penalty / everyone, inputs.after_whole_round, job)
    update = strategy_of(study, layout).train(site, objective, request.step.round)
    mean = Exact(np.array([summed]) / (n := max(validating, 1)), loss_deviation(privacy) / n)
    return update_contribution(
        update, request.ring, layout, patients, everyone, study, privacy, mean
    )

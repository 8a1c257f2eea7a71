"""Rounds of local training, averaged by each site's share of the training examples."""

from dataclasses import replace

import numpy as np
from pydantic import Field

from fedward_core.local import LocalSite, Loss
from fedward_core.messages import Request
from fedward_core.records import Record
from fedward_core.splits import Split
from fedward_core.study import Study
from fedward_core.weights import Layout
from fedward_strategies.averaging import LOSSES, difference_parts, training_ring, updated
from fedward_strategies.balance import log_priors, summed_loss
from fedward_strategies.driver import State, Total, request_of
from fedward_strategies.secure_sum.fixed_point import Part, Vector


class TrainInputs(Record):
    training_examples: int = Field(gt=0)
    validation_patients: int = Field(ge=0)
    """Zero if they are too few to be summed."""


class TrainStage:
    name = "train"

    def __init__(self, study: Study, layout: Layout) -> None:
        self.rounds = study.rounds
        self.ring = training_ring(layout)
        self._layout = layout

    def next(self, state: State) -> Request | None:
        done = len(state.training_losses)
        if done == self.rounds:
            return None
        inputs = TrainInputs(
            training_examples=state.counts[Split.TRAIN].examples,
            validation_patients=validation_patients(state),
        )
        return request_of(self, state, inputs, done + 1)

    def fold(self, state: State, total: Total) -> State:
        validation = total.decoded(LOSSES + 1).tolist() if validation_patients(state) else []
        return replace(
            state,
            model=updated(state.model, total, self._layout),
            training_losses=(*state.training_losses, *total.decoded(LOSSES).tolist()),
            validation_losses=(*state.validation_losses, *validation),
        )


def validation_patients(state: State) -> int:
    return state.counts[Split.VALIDATION].patients if Split.VALIDATION in state.counts else 0


def train_vector(
    site: LocalSite, request: Request, study: Study, layout: Layout, loss: Loss
) -> Vector | None:
    """The validation loss of the incoming model rides along, to save a sum each round."""
    inputs = TrainInputs.model_validate(request.inputs)
    training, validation = site.cases(Split.TRAIN), site.cases(Split.VALIDATION)
    if not len(training):
        return None
    validation_part = Part(np.zeros(1))
    if inputs.validation_patients and len(validation):
        logits = site.outputs(Split.VALIDATION, rough=True).logits
        adjusted = logits + log_priors(training.truth, study.multi_label)
        mean = summed_loss(adjusted, validation, study.multi_label) / validation.patient_count
        validation_part = Part(
            np.array([mean]), validation.patient_count / inputs.validation_patients
        )
    difference, training_loss = site.train(loss, request.step.round)
    share = len(training) / inputs.training_examples
    return [
        *difference_parts(difference, layout, share),
        Part(np.array([training_loss]), share),
        validation_part,
    ]

"""Training under differential privacy: one step of noisy gradient descent a round.

No count, loss or class frequency enters, so the weights follow from the noisy sums alone.
"""

import math
from dataclasses import replace

import numpy as np

from fedward_core.protocol.messages import Request
from fedward_core.study.config import Study
from fedward_core.training.weights import Layout
from fedward_strategies.driver import StudyState, SumResult, request_of
from fedward_strategies.secure_sum.averaging import mean_change, training_ring, updated, with_step
from fedward_strategies.stages.train import TrainStage, validation_patients

STEP_LENGTH = 1e5
"""Times the learning rate, for inputs of length one."""


class PrivateTrainStage:
    """The stage `train` under protocol 1."""

    name = TrainStage.name
    title = "Training"
    discloses = "this site's patients' gradient, each clipped, with noise added"

    def __init__(self, study: Study, layout: Layout) -> None:
        self.rounds = study.rounds
        self.ring = training_ring(layout)
        self._study = study
        self._layout = layout

    def next(self, state: StudyState) -> Request | None:
        done = len(state.training_losses)
        return request_of(self, state, None, done + 1) if done < self.rounds else None

    def fold(self, state: StudyState, total: SumResult) -> StudyState:
        state = self.skip(state)
        descent = mean_change(total, self._layout).astype(np.float64)
        # A step of fixed length needs no count of patients, and is short where noise prevails.
        length = math.sqrt(math.fsum(descent * descent) * len(descent) / len(self._study.classes))
        # In a straight line: a cosine's last bit differs between maths libraries.
        fall = 1 - (len(state.training_losses) - 1) / self.rounds
        step = descent * (STEP_LENGTH * self._study.learning_rate * fall / (length or 1))
        total = with_step(total, step, self._layout)
        return replace(state, model=updated(state.model, total, self._layout))

    def skip(self, state: StudyState) -> StudyState:
        unknown = (None,) * (len(state.training_losses) + 1)
        validation = unknown if validation_patients(state) else ()
        return replace(state, training_losses=unknown, validation_losses=validation)

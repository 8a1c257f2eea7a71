"""Training under differential privacy: one step of noisy gradient descent a round.

No count, loss or class frequency enters, so the weights follow from the noisy sums alone.
"""

import math
from dataclasses import replace

import numpy as np

from fedward_core.protocol.messages import Request
from fedward_core.study.charter import MAX_SITES
from fedward_core.study.config import Study
from fedward_core.study.splits import Split
from fedward_core.training.site import SiteScorer
from fedward_core.training.weights import Layout
from fedward_strategies.driver import StudyState, SumResult, request_of
from fedward_strategies.secure_sum.averaging import mean_change, training_ring, updated, with_step
from fedward_strategies.secure_sum.fixed_point import Part, Vector
from fedward_strategies.stages.train import TrainStage, validation_patients
from fedward_strategies.statistics.differential_privacy import clipped_gradient, with_noise
from fedward_strategies.statistics.task import task_of

GRADIENT_SCALE = 2.0**-12
"""Brings the gradient of up to 65,000 patients within the ring, whatever their images."""
STEP_LENGTH = 1e5
"""Times the learning rate, for inputs of length one."""


class PrivateTrainStage:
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
        descent = mean_change(total).astype(np.float64)
        # A step of fixed length needs no count of patients, and is short where noise prevails.
        length = math.sqrt(math.fsum(descent * descent) * len(descent) / len(self._study.classes))
        # In a straight line: a cosine's last bit differs between maths libraries.
        fall = 1 - (len(state.training_losses) - 1) / self.rounds
        step = descent * (STEP_LENGTH * self._study.learning_rate * fall / (length or 1))
        return replace(state, model=updated(state.model, with_step(total, step), self._layout))

    def skip(self, state: StudyState) -> StudyState:
        unknown = (None,) * (len(state.training_losses) + 1)
        validation = unknown if validation_patients(state) else ()
        return replace(state, training_losses=unknown, validation_losses=validation)


def private_vector(site: SiteScorer, study: Study) -> Vector:
    """A site without training patients sends noise too, or its silence would tell."""
    inputs, logits = site.head_inputs(Split.TRAIN), site.outputs(Split.TRAIN).logits
    gradient = clipped_gradient(inputs, logits, site.cases(Split.TRAIN), task_of(study))
    descent = -GRADIENT_SCALE * with_noise(gradient, study)
    return [Part(descent, 1 / MAX_SITES), Part(np.zeros(0)), Part(np.zeros(1)), Part(np.zeros(1))]

"""Fix the trained model's scales: the temperature, and each embedding feature's spread.

Neither may see a calibration patient, or the guarantees that follow would not hold.
"""

import math
from dataclasses import replace

import numpy as np
from pydantic import Field

from fedward_core.arrays import Floats
from fedward_core.protocol.messages import Request
from fedward_core.records import Record
from fedward_core.training.weights import Layout
from fedward_strategies.driver import StudyState, SumResult, request_of
from fedward_strategies.secure_sum.fixed_point import statistics_ring
from fedward_strategies.stages.released.fine_histograms import scaling_from
from fedward_strategies.stages.train import validation_patients

TEMPERATURES = np.geomspace(0.1, 20, 64)
WORTHWHILE_GAIN = 0.01
"""In nats a patient. A model with faint logits gains nothing from any temperature, and a high
one would press all its scores into one bin of the histograms."""


class ScaleInputs(Record):
    """What the request of this stage held."""

    validation_patients: int = Field(ge=0)


class ScaleStage:
    """The stage `scale` under protocol 1."""

    name = "scale"
    title = "Fitting the temperature and feature scales"
    discloses = "validation losses, and the mean and spread of the network's features"
    rounds = 1

    def __init__(self, layout: Layout) -> None:
        length = 1 + len(TEMPERATURES) + 1 + 2 * layout.embedding_width
        self.ring = statistics_ring(length, fraction_bits=16)

    def next(self, state: StudyState) -> Request | None:
        inputs = ScaleInputs(validation_patients=validation_patients(state))
        return None if state.scaling else request_of(self, state, inputs)

    def fold(self, state: StudyState, total: SumResult) -> StudyState:
        (loss,), losses, summed_moments = np.split(total.decoded(), [1, 1 + len(TEMPERATURES)])
        state = replace(state, scaling=scaling_from(summed_moments))
        if patients := validation_patients(state):
            is_last_model = not state.stopped_early and not total.absent
            curve = (*state.validation_losses, float(loss) / patients if is_last_model else None)
            temperature = best_temperature(losses / patients)
            return replace(state, temperature=temperature, validation_losses=curve)
        return state


def best_temperature(losses: Floats) -> float:
    """The lowest point of a parabola through the least mean loss and its neighbours."""
    if np.interp(1, TEMPERATURES, losses) - losses.min() < WORTHWHILE_GAIN:
        return 1.0
    best = min(max(int(losses.argmin()), 1), len(losses) - 2)
    left, middle, right = losses[best - 1 : best + 2]
    bend = left - 2 * middle + right
    offset = np.clip((left - right) / (2 * bend), -1, 1) if bend > 0 else np.sign(left - right)
    temperature = TEMPERATURES[best] * math.pow(TEMPERATURES[1] / TEMPERATURES[0], offset)
    # Rounded, because maths libraries differ in the last bit and a replay must not.
    return float(f"{temperature:.4g}")

"""The SVM's two stages under protocol 1, which audits of stored studies replay."""

import base64
import math
from dataclasses import replace
from typing import Any

import numpy as np

from fedward_core.arrays import Floats
from fedward_core.protocol.messages import Request, Step
from fedward_core.records import Record
from fedward_core.study.config import Study
from fedward_core.training.weights import Layout, Weights
from fedward_strategies.driver import GlobalWeights, StudyState, SumResult, request_of
from fedward_strategies.recipes.fusion.lbfgs import LbfgsState, dot
from fedward_strategies.recipes.fusion.options import Options
from fedward_strategies.recipes.fusion.svm import CENTRE, COEFFICIENTS, SCALE
from fedward_strategies.secure_sum.fixed_point import statistics_ring

LEAST_SPREAD = 0.1
"""Of the median feature's. One that hardly stirred in training must not swamp a later image."""


class SvmInputs(Record):
    """Each is little-endian float32, in base 64."""

    centre: str
    scale: str
    coefficients: str


class MomentsStage:
    """Standardises the joined features, from exact sums."""

    name = "moments"
    title = "Standardising the joined features"
    discloses = "the mean and spread of the three networks' features for the training images"
    rounds = 1

    def __init__(self, study: Study, layout: Layout) -> None:
        (self._width,) = layout.shape_of(CENTRE)
        self.ring = statistics_ring(1 + 2 * self._width, fraction_bits=16)
        options = Options.of(study)
        self._gamma = options.gamma if options.combine == "rbf" else None

    def next(self, state: StudyState) -> Request | None:
        return None if state.sums_of(self.name) else request_of(self, state)

    def fold(self, state: StudyState, total: SumResult) -> StudyState:
        count, sums, squares = np.split(total.decoded(), [1, 1 + self._width])
        centre = sums / np.maximum(count, 1)
        spread = np.sqrt(np.maximum(squares / np.maximum(count, 1) - centre * centre, 0))
        least = max(LEAST_SPREAD * np.sort(spread)[self._width // 2], 1e-4)
        scale = 1 / (np.maximum(spread, least) * math.sqrt(self._width))
        if self._gamma:
            scale = np.full(self._width, math.sqrt(self._gamma))
        memory = (centre.astype(np.float32), scale.astype(np.float32))
        return replace(state.after_sum(self.name), memory=memory)


class SvmStage:
    """Fits the SVM. The state's `memory` holds the centre, the scale and the search meanwhile."""

    name = "svm"
    title = "Fitting the SVM"
    discloses = "the SVM's loss on the training images, and its gradient, a sum of their features"

    def __init__(self, study: Study, layout: Layout) -> None:
        options, self._layout = Options.of(study), layout
        self._problems, self._width = layout.shape_of(COEFFICIENTS)
        self._c = options.c
        self.rounds = options.svm_steps
        self.ring = statistics_ring(self._problems * (1 + self._width), fraction_bits=24)

    def next(self, state: StudyState) -> Request | None:
        if not state.memory:
            return None
        centre, scale = map(_text, state.memory[:2])
        trial = _text(self._search(state).trial)
        inputs = SvmInputs(centre=centre, scale=scale, coefficients=trial)
        return request_of(self, state, inputs, len(self._losses(state)) + 1)

    def fold(self, state: StudyState, total: SumResult) -> StudyState:
        search = self._search(state)
        summed = self._c * total.decoded().reshape(self._problems, -1)
        loss = dot(search.trial, search.trial) / 2 + summed[:, :1]
        same_sites = total.absent == self._absent_last(state)
        is_last = len(self._losses(state)) + 1 == self.rounds
        # Other sites' loss cannot tell a gain from an overshoot, which no later step would mend.
        if same_sites or not is_last or not np.isfinite(search.loss).all():
            search = search.told(loss, search.trial + summed[:, 1:], same_sites)
        return self._noted(state, search, math.fsum(search.loss.ravel()))

    def skip(self, state: StudyState) -> StudyState:
        return self._noted(state, self._search(state).untold(), None)

    def _noted(self, state: StudyState, search: LbfgsState, loss: float | None) -> StudyState:
        losses, (centre, scale) = (*self._losses(state), loss), state.memory[:2]
        state = replace(state, part_losses=state.part_losses | {self.name: losses})
        if len(losses) < self.rounds and not search.has_converged:
            return replace(state, memory=(centre, scale, *vars(search).values()))
        weights = state.model.weights.copy()
        views = self._layout.split(weights)
        for name, values in ((CENTRE, centre), (SCALE, scale), (COEFFICIENTS, search.best)):
            views[name][:] = values
        return replace(state, model=GlobalWeights.of(weights), memory=())

    def _search(self, state: StudyState) -> LbfgsState:
        kept: Any = state.memory[2:]
        return LbfgsState(*kept) if kept else LbfgsState.start(self._problems, self._width)

    def _losses(self, state: StudyState) -> tuple[float | None, ...]:
        return state.sums_of(self.name)

    def _absent_last(self, state: StudyState) -> tuple[str, ...] | None:
        """From the last sum, if there was one. Other sites make another objective."""
        summed = [n for n, loss in enumerate(self._losses(state), 1) if loss is not None]
        if not summed:
            return None
        step = Step(stage=self.name, round=summed[-1])
        return next((each.sites for each in state.absences if each.step == step), ())


def _text(values: Floats | Weights) -> str:
    return base64.b64encode(values.astype("<f4").tobytes()).decode()

"""The two stages that fit the SVM: the features' moments, and then summed gradients.

As in liblinear, a problem minimises (|w|^2 + b^2) / 2 + C sum(weight max(0, 1 - y (w.x + b))^2).
The coefficients to try ride in the request, so the model stays as it is until the last step.
"""

import base64
import math
from dataclasses import replace
from typing import Any

import numpy as np

from fedward_core.arrays import Flags, Floats
from fedward_core.errors import InputError
from fedward_core.protocol.messages import Code, Refusal, Request, Step
from fedward_core.records import Record
from fedward_core.study.config import Study
from fedward_core.training.weights import Layout, Weights
from fedward_strategies.driver import GlobalWeights, StudyState, SumResult, request_of
from fedward_strategies.recipes.fusion.lbfgs import LbfgsState, dot
from fedward_strategies.recipes.fusion.options import Options
from fedward_strategies.secure_sum.fixed_point import Part, Vector, statistics_ring
from fedward_strategies.statistics.task import task_of

CENTRE, SCALE, COEFFICIENTS = "svm.centre", "svm.scale", "svm.coefficients"
MAX_NUMBERS = 350_000
"""In one request, whose header holds 2 MiB."""
LEAST_SPREAD = 0.1
"""Of the median feature's. One that hardly stirred in training must not swamp a later image."""


class SvmInputs(Record):
    """Each is little-endian float32, in base 64."""

    centre: str
    scale: str
    coefficients: str


class MomentsStage:
    name = "moments"
    title = "Standardising the joined features"
    discloses = "the mean and spread of the three networks' features for the training images"
    rounds = 1

    def __init__(self, study: Study, layout: Layout) -> None:
        (self._width,) = _shape(layout, CENTRE)
        self.ring = statistics_ring(1 + 2 * self._width, fraction_bits=16)
        options = Options.of(study)
        self._gamma = options.gamma if options.combine == "rbf" else None

    def next(self, state: StudyState) -> Request | None:
        return None if self.name in state.part_losses else request_of(self, state)

    def fold(self, state: StudyState, total: SumResult) -> StudyState:
        count, sums, squares = np.split(total.decoded(), [1, 1 + self._width])
        centre = sums / np.maximum(count, 1)
        spread = np.sqrt(np.maximum(squares / np.maximum(count, 1) - centre * centre, 0))
        least = max(LEAST_SPREAD * np.sort(spread)[self._width // 2], 1e-4)
        scale = 1 / (np.maximum(spread, least) * math.sqrt(self._width))
        if self._gamma:
            scale = np.full(self._width, math.sqrt(self._gamma))
        memory = (centre.astype(np.float32), scale.astype(np.float32))
        return replace(state, memory=memory, part_losses=state.part_losses | {self.name: (None,)})


class SvmStage:
    """Fits the SVM. The state's `memory` holds the centre, the scale and the search meanwhile."""

    name = "svm"
    title = "Fitting the SVM"
    discloses = "the SVM's loss on the training images, and its gradient, a sum of their features"

    def __init__(self, study: Study, layout: Layout) -> None:
        options, self._layout = Options.of(study), layout
        self._problems, self._width = _shape(layout, COEFFICIENTS)
        self._c = options.c
        self.rounds = options.svm_steps
        self.ring = statistics_ring(self._problems * (1 + self._width), fraction_bits=24)
        numbers = self._problems * self._width + 2 * _shape(layout, CENTRE)[0]
        if numbers > MAX_NUMBERS:
            raise InputError(
                f"The SVM would have {numbers:,} numbers, over the limit of {MAX_NUMBERS:,}.",
                "Use a narrower 'model' or fewer classes, or set the option 'combine' to average.",
            )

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
        return state.part_losses.get(self.name, ())

    def _absent_last(self, state: StudyState) -> tuple[str, ...] | None:
        """From the last sum, if there was one. Other sites make another objective."""
        summed = [n for n, loss in enumerate(self._losses(state), 1) if loss is not None]
        if not summed:
            return None
        step = Step(stage=self.name, round=summed[-1])
        return next((each.sites for each in state.absences if each.step == step), ())


def problems_in(study: Study) -> int:
    """Each class against the rest, but two exclusive classes are one problem."""
    return len(task_of(study).reported_classes(len(study.classes)))


def moments_vector(features: Weights) -> Vector:
    sums = (each.sum(axis=0, dtype=np.float64) for each in (features, np.square(features)))
    return [Part(np.concatenate([[len(features)], *sums]))]


def svm_vector(inputs: Floats, truth: Flags, coefficients: Floats, balanced: bool) -> Vector:
    """The site's loss and gradient. `inputs` end in a column of ones, which carries the bias."""
    present = truth[:, -len(coefficients) :]
    signs = np.where(present, 1.0, -1.0)
    shortfalls = np.maximum(1 - signs * (inputs @ coefficients.T), 0)
    weighted = shortfalls * (class_weights(present) if balanced else 1)
    losses = (weighted * shortfalls).sum(axis=0)
    return [Part(np.column_stack([losses, -2 * (weighted * signs).T @ inputs]))]


def class_weights(present: Flags) -> Floats:
    """From the site's own case mix, which it then need not tell, and which the SVM cannot learn."""
    alike = np.where(present, present.sum(axis=0), (~present).sum(axis=0))
    weights: Floats = (len(present) + 2) / (2 * (alike + 1))
    return weights


def numbers_in(text: str, layout: Layout, name: str) -> Floats:
    """One field of `SvmInputs`."""
    try:
        values = np.frombuffer(base64.b64decode(text, validate=True), "<f4")
        return values.reshape(_shape(layout, name)).astype(np.float64)
    except ValueError as error:
        raise Refusal(Code.BAD_MESSAGE, f"The request's {name} does not fit the model.") from error


def _text(values: Floats | Weights) -> str:
    return base64.b64encode(values.astype("<f4").tobytes()).decode()


def _shape(layout: Layout, name: str) -> tuple[int, ...]:
    return next(tensor.shape for tensor in layout.tensors if tensor.name == name)

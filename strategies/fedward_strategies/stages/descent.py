"""Stages that fit a linear model by noisy gradient descent, with one secure sum a step.

The coefficients stay in the study's state, which every site replays, until the last step. So a
step neither copies nor hashes the backbone.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sized
from dataclasses import replace

import numpy as np

from fedward_core.arrays import Flags, Floats, in_chunks
from fedward_core.errors import FedwardError
from fedward_core.files import sha256
from fedward_core.protocol.messages import Request
from fedward_core.protocol.ring import Ring, Segment
from fedward_core.records import Hex32, Record
from fedward_core.study.config import Study
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels
from fedward_core.training.site import LocalSite
from fedward_core.training.weights import Layout, Weights
from fedward_strategies.driver import GlobalWeights, StudyState, SumResult, request_of
from fedward_strategies.stages.train import LOSS_CLIP, clipped_loss
from fedward_strategies.statistics.descent import MOMENTUM, Descent, LocalProblem
from fedward_strategies.statistics.noise import Contribution, Exact, Privacy
from fedward_strategies.statistics.task import adjustment, task_of

HEAD_MU = 2.2
"""The default noise, as the Gaussian-DP parameter of all the steps' sums together. The benchmark
privacy/membership measures what it hides, and accuracy/decisions what it costs."""
TWO_CLASS_MU = 4.0
"""One of two labels says less about who a patient is, so less noise hides as much."""
TWO_CLASS_LOGIT_NOISE = 0.5
"""Less noise would allow longer steps, which would carry as much of it into the head again."""
NUMBER_MU = 3.0
HEAD_CLIP = 0.85
FIRST, EVIDENCE = "first", "first_evidence"
"""Under attention: the stage that fits a first head, and the tensor in which that head points."""
FIRST_PART = 0.7
"""Its share of the squared mu. Noise harms where to look more than it harms what is seen there."""
USUAL_RATE = 1e-4
"""The `learning_rate` at which steps are as long as is safe."""
_RING_PATIENTS = 2048
"""A larger federation scales its gradients down, so that they fit 32 bits."""
_CURVATURE_PART, _LOSS_PART = 0.03, 0.01
"""Of the stage's share of `epsilon`."""


class DescentInputs(Record):
    """Binds a request to the coefficients at which the gradient is taken."""

    point: Hex32


class DescentStage(ABC):
    """Fits (problems, width + 1) coefficients, and then writes them into the model."""

    name: str
    title: str
    discloses: str
    mu: float = HEAD_MU
    clip: float
    reach: float
    """The step's length, times the loss's curvature."""
    logit_noise = 1.0
    """The most that the noise may move an example's logit, as a standard deviation."""

    def __init__(
        self, rounds: int, shape: tuple[int, int], penalty: float, layout: Layout, privacy: Privacy
    ) -> None:
        self.rounds, self.privacy = rounds, privacy
        self._start, self._layout = Descent.start(*shape, penalty), layout
        self.ring = Ring(
            bits=32,
            averages=False,
            segments=(
                Segment(length=self._start.coefficients.size, whole_bits=12, fraction_bits=11),
                Segment(length=2, whole_bits=15, fraction_bits=8),
            ),
        )

    @abstractmethod
    def install(self, tensors: dict[str, Weights], coefficients: Floats) -> None: ...

    def patients(self, state: StudyState) -> int:
        """How many are summed, with the count's noise. Zero passes the stage over."""
        return state.counts[Split.TRAIN].patients

    def labelled(self, state: StudyState) -> int:
        """How many of them the loss is summed over."""
        return self.patients(state)

    def losses(self, state: StudyState) -> tuple[float | None, ...]:
        return state.sums_of(self.name)

    def descent(self, state: StudyState) -> Descent:
        return state.descents.get(self.name, self._start)

    def next(self, state: StudyState) -> Request | None:
        if (done := len(self.losses(state))) == self.rounds or not self.patients(state):
            return None
        point = sha256(self.descent(state).point.astype("<f8").tobytes())
        return request_of(self, state, DescentInputs(point=point), done + 1)

    def fold(self, state: StudyState, total: SumResult) -> StudyState:
        descent, scale = self.descent(state), self._scale(state)
        gradient = scale * total.decoded().reshape(descent.coefficients.shape)
        noise = self.privacy.in_sum(self._gradient_deviation) * (math.sqrt(gradient.size) + 6)
        most = 2 * (self.clip * (self.patients(state) + 6 * state.count_noise) + noise)
        if math.fsum((gradient * gradient).ravel().tolist()) > most * most:
            raise FedwardError(
                f"A sum of '{self.name}' is longer than its patients' clipped gradients can give, "
                "so one site's numbers are wrong.",
                "Secure sums hide which. Have each site install fedward again, and launch anew.",
            )
        loss, curvature = (scale * total.decoded(1)).tolist()
        if not descent.points:
            descent = self._with_rates(descent, self.patients(state), curvature, self.losses(state))
        descent = replace(descent.moved(gradient), points=(*descent.points, descent.point))
        is_whole = not total.absent and not self.privacy.mu
        mean = max(loss, 0) / self.labelled(state)
        return self._noted(state, descent, mean if is_whole else None)

    def skip(self, state: StudyState) -> StudyState:
        return self._noted(state, self.descent(state), None)

    def contribution_of(
        self, state: StudyState, gradient: Floats, loss: float, curvature: float
    ) -> Contribution:
        """`loss` is summed over patients. `curvature` is needed until a first step is taken."""
        scale, of_loss = self._scale(state), self._deviation(2, LOSS_CLIP, _LOSS_PART, self.rounds)
        deviations = np.array([of_loss, self._curvature_deviation])
        return [
            Exact(gradient / scale, self._gradient_deviation / scale),
            Exact(np.array([loss, curvature]) / scale, deviations / scale),
        ]

    def contribution(self, state: StudyState, problem: LocalProblem, loss: float) -> Contribution:
        descent = self.descent(state)
        curvature = problem.curvature() if not self.losses(state) else 0
        return self.contribution_of(state, problem.gradient(descent.point), loss, curvature)

    def rate(self, patients: int, curvature: float) -> float:
        noise = self.privacy.in_sum(self._gradient_deviation) * math.sqrt(self.rounds)
        by_noise = self.logit_noise * (1 - MOMENTUM) / noise if noise else math.inf
        return min(self.reach / curvature, by_noise)

    def noted(self, state: StudyState, losses: tuple[float | None, ...]) -> StudyState:
        return replace(state, part_losses=state.part_losses | {self.name: losses})

    @property
    def _gradient_deviation(self) -> float:
        usual = self.clip * math.sqrt(self.rounds) / self.mu
        return self._deviation(usual, self.clip, 1 - _CURVATURE_PART - _LOSS_PART, self.rounds)

    @property
    def _curvature_deviation(self) -> float:
        return self._deviation(2, 1, _CURVATURE_PART, 1)

    def _deviation(self, usual: float, sensitivity: float, part: float, sums: int) -> float:
        return self.privacy.deviation(self.name, usual, sensitivity, part / sums)

    def _scale(self, state: StudyState) -> float:
        return max(self.patients(state) / _RING_PATIENTS, 1)

    def _with_rates(
        self, descent: Descent, patients: int, curvature: float, earlier: Sized
    ) -> Descent:
        # If the first sum was abandoned, the worst case stands in: all inputs alike.
        if len(earlier) or curvature > patients:
            curvature = patients
        curvature = max(curvature, self.privacy.in_sum(self._curvature_deviation), 1)
        # `reach` counts on the loss being flatter than its bound, which the penalty is not.
        rate = self.rate(patients, curvature + self.reach * descent.penalty)
        bias_rate = min(self.reach / 3 / patients, rate)
        return replace(
            descent, rate=rate, bias_rate=bias_rate, patients=patients, curvature=curvature
        )

    def _noted(self, state: StudyState, descent: Descent, loss: float | None) -> StudyState:
        losses = (*self.losses(state), loss)
        descents = state.descents | {self.name: descent}
        state = replace(self.noted(state, losses), descents=descents)
        if len(losses) < self.rounds:
            return state
        weights = state.model.weights.copy()
        self.install(self._layout.split(weights), descent.coefficients)
        return replace(state, model=GlobalWeights.of(weights))


class HeadStage(DescentStage):
    """Logistic regression on a frozen backbone's standardised features."""

    name = "train"
    title = "Training"
    discloses = "the sum of this site's training patients' gradients, each clipped, and the loss"
    reads = "head.weight"
    """A tensor with a column for each feature that it reads."""

    def __init__(
        self, study: Study, layout: Layout, privacy: Privacy, further_outputs: int = 0
    ) -> None:
        """A subclass may fit further outputs, which follow the classes."""
        classes = layout.shape_of("head.weight")[0]
        shape = (classes + further_outputs, layout.shape_of(self.reads)[-1])
        super().__init__(study.rounds, shape, study.penalty, layout, privacy)
        self._study, self._task = study, task_of(study)
        self.reach = 2.5 * min(study.learning_rate / USUAL_RATE, 1)
        self.mu = head_mu(study) * math.sqrt(1 - FIRST_PART * has_first_head(study, layout))
        if _has_two_classes(study) and not study.epsilon:
            self.logit_noise = TWO_CLASS_LOGIT_NOISE
        # Each finding of a multi-label study says more about who a patient is.
        self.clip = HEAD_CLIP * math.sqrt(math.sqrt(self._task.questions(classes)))

    def descent(self, state: StudyState) -> Descent:
        if self.name in state.descents or FIRST not in state.descents:
            return super().descent(state)
        return replace(self._start, coefficients=self.widened(state.descents[FIRST].coefficients))

    def widened(self, first: Floats) -> Floats:
        """A first head's coefficients, (..., classes, its width + 1), as this head's."""
        own, width = first.shape[-1] - 1, self._start.coefficients.shape[1] - 1
        added = np.zeros((*first.shape[:-1], width - own))
        parts = (first[..., :-1] * math.sqrt(width / own), added, first[..., -1:])
        return np.concatenate(parts, axis=-1)

    def losses(self, state: StudyState) -> tuple[float | None, ...]:
        return state.training_losses

    def noted(self, state: StudyState, losses: tuple[float | None, ...]) -> StudyState:
        return replace(state, training_losses=losses)

    def install(self, tensors: dict[str, Weights], coefficients: Floats) -> None:
        coefficients = coefficients[: len(tensors["head.bias"])]
        tensors["head.weight"][:] = coefficients[:, :-1] / math.sqrt(coefficients.shape[1] - 1)
        tensors["head.bias"][:] = coefficients[:, -1]

    def residuals(self, logits: Floats, truth: Flags, priors: Floats) -> Floats:
        """The loss's derivative by each output. `truth` broadcasts against `logits`."""
        return self._task.probabilities(logits + priors) - truth

    def problem_at(self, site: LocalSite, state: StudyState) -> LocalProblem:
        """Its rows begin with the site's labelled training examples."""
        return self.problem(site.head_inputs(Split.TRAIN), site.cases(Split.TRAIN))

    def problem(self, inputs: Weights, labels: Labels) -> LocalProblem:
        """`inputs` are the standardised features, and are scaled in place."""
        priors = adjustment(labels, self._study)

        def residuals(logits: Floats) -> Floats:
            truth = labels.truth.reshape(len(labels), *[1] * (logits.ndim - 2), len(priors))
            return self.residuals(logits, truth, priors)

        inputs = self.scaled(inputs)
        return LocalProblem(inputs, labels.patients, residuals, self.clip, not self._study.epsilon)

    @staticmethod
    def scaled(inputs: Weights) -> Weights:
        # A patient who makes the network overflow must not show by making the site refuse.
        for rows in in_chunks(inputs):
            np.nan_to_num(rows, copy=False, posinf=0, neginf=0)
        inputs /= math.sqrt(inputs.shape[1])
        return inputs

    def loss(self, state: StudyState, problem: LocalProblem, labels: Labels) -> float:
        if self._study.epsilon:
            return 0.0
        logits = problem.logits(self.descent(state).point)[: len(labels), : labels.truth.shape[1]]
        return clipped_loss(logits + adjustment(labels, self._study), labels, self._task)


def head_mu(study: Study) -> float:
    if study.task == "regression":
        return NUMBER_MU
    return TWO_CLASS_MU if _has_two_classes(study) else HEAD_MU


def _has_two_classes(study: Study) -> bool:
    reported = task_of(study).reported_classes(len(study.classes))
    return study.task == "classification" and len(reported) == 1


def has_first_head(study: Study, layout: Layout) -> bool:
    """Whether the study fits one. A starting release has its own."""
    return not study.start_from and any(each.name == EVIDENCE for each in layout.tensors)

"""The stages that fit the SVM: the features' moments, and then noisy gradient descent.

A problem minimises |w|^2 / 2 + C sum(weight max(0, 1 - y (w.x + b))^2).
"""

import math
from dataclasses import replace

import numpy as np

from fedward_core.arrays import Flags, Floats
from fedward_core.study.config import Study
from fedward_core.training.data import Labels
from fedward_core.training.weights import Layout, Weights
from fedward_strategies.driver import GlobalWeights, StudyState
from fedward_strategies.recipes.fusion.options import Options
from fedward_strategies.stages.descent import DescentStage, HeadStage
from fedward_strategies.stages.moments import MomentsStage
from fedward_strategies.stages.train import LOSS_CLIP
from fedward_strategies.statistics.descent import LocalProblem
from fedward_strategies.statistics.histograms import patient_weights
from fedward_strategies.statistics.noise import Privacy
from fedward_strategies.statistics.task import task_of

CENTRE, SCALE, COEFFICIENTS = "svm.centre", "svm.scale", "svm.coefficients"


class JoinedMomentsStage(MomentsStage):
    """Puts the three networks' features on the scale that the SVM reads."""

    name = "moments"
    title = "Standardising the joined features"
    discloses = "the mean and spread of the three networks' features for the training patients"

    def __init__(self, study: Study, layout: Layout, privacy: Privacy) -> None:
        super().__init__(layout.shape_of(CENTRE)[0], layout.shape_of("head.weight")[1], privacy)
        options, self._layout = Options.of(study), layout
        self._gamma = options.gamma if options.combine == "rbf" else None

    def finished(self, state: StudyState, centre: Floats, spread: Floats) -> StudyState:
        weights = state.model.weights.copy()
        tensors = self._layout.split(weights)
        tensors[CENTRE][:] = centre
        tensors[SCALE][:] = (
            math.sqrt(self._gamma) if self._gamma else 1 / (spread * math.sqrt(len(spread)))
        )
        return replace(state, model=GlobalWeights.of(weights))


class SvmStage(DescentStage):
    """Fits the SVM's squared hinge loss."""

    name = "svm"
    title = "Fitting the SVM"
    discloses = (
        "the sum of the training patients' gradients for the SVM, each clipped, and the loss"
    )
    clip = 2.5
    reach = 0.5
    logit_noise = 0.4

    def __init__(self, study: Study, layout: Layout, privacy: Privacy) -> None:
        options, (problems, length) = Options.of(study), layout.shape_of(COEFFICIENTS)
        super().__init__(options.svm_steps, (problems, length - 1), 1 / options.c, layout, privacy)
        self._problems, self._is_balanced = problems, options.balanced

    def install(self, tensors: dict[str, Weights], coefficients: Floats) -> None:
        tensors[COEFFICIENTS][:] = coefficients

    def problem(self, inputs: Weights, labels: Labels) -> LocalProblem:
        signs, weights = self._signs_and_weights(labels)

        def residuals(margins: Floats) -> Floats:
            return np.asarray(-2 * weights * signs * np.maximum(1 - signs * margins, 0))

        return LocalProblem(inputs, labels.patients, residuals, self.clip, centres=True)

    def loss(self, state: StudyState, problem: LocalProblem, labels: Labels) -> float:
        signs, weights = self._signs_and_weights(labels)
        shortfalls = np.maximum(1 - signs * problem.logits(self.descent(state).point), 0)
        return float(
            problem.weights @ np.minimum((weights * shortfalls**2).mean(axis=1), LOSS_CLIP)
        )

    def _signs_and_weights(self, labels: Labels) -> tuple[Floats, Floats]:
        """Weights come from the site's own case mix, which it then need not tell."""
        present, each = labels.truth[:, -self._problems :], patient_weights(labels.patients)
        alike = np.where(present, each @ present, each @ ~present)
        weights = (each.sum() + 2) / (2 * (alike + 1)) if self._is_balanced else np.ones_like(alike)
        return np.where(present, 1.0, -1.0), weights


class SvmHeadStage(HeadStage):
    """On a frozen backbone the SVM is the head, so it is cross-fitted and personalised as one."""

    title, discloses = SvmStage.title, SvmStage.discloses

    def __init__(self, study: Study, layout: Layout, privacy: Privacy) -> None:
        options = Options.of(study)
        rounds = study.rounds if study.is_trial else options.svm_steps
        own = {"rounds": rounds, "penalty": study.penalty / options.c}
        super().__init__(study.model_copy(update=own), layout, privacy)
        self._is_balanced = options.balanced

    def residuals(self, logits: Floats, truth: Flags, priors: Floats) -> Floats:
        """Of a squared hinge, scaled so that near the boundary it is the logistic loss."""

        def centred(values: Floats) -> Floats:
            return np.asarray(values - self._task.exclusive * values.mean(-1, keepdims=True))

        margins = centred(logits + self._is_balanced * priors) / (1 if self._task.exclusive else 2)
        signs = np.where(truth, 1.0, -1.0)
        return centred(-signs * np.maximum(1 - signs * margins, 0) / 2)


def problems_in(study: Study) -> int:
    """Each class against the rest, but two exclusive classes are one problem."""
    return len(task_of(study).reported_classes(len(study.classes)))

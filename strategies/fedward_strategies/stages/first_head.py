"""Under attention, a first head learns from the plain features where to look.

The stage `train` then goes on from that head, with the attended features beside the plain ones.
"""

import math
from dataclasses import replace

import numpy as np

from fedward_core.arrays import Floats
from fedward_core.study.config import Study
from fedward_core.study.splits import Split
from fedward_core.training.site import LocalSite
from fedward_core.training.weights import Layout, Weights
from fedward_strategies.driver import StudyState
from fedward_strategies.stages.descent import EVIDENCE, FIRST, FIRST_PART, HeadStage, head_mu
from fedward_strategies.stages.moments import StandardiseStage
from fedward_strategies.statistics.decision import positive_classes
from fedward_strategies.statistics.descent import LocalProblem
from fedward_strategies.statistics.noise import Privacy

FIRST_HEAD = "first_head"


class FirstHeadStage(HeadStage):
    """The standard head's descent, with a part of its privacy."""

    name = FIRST
    title = "Learning where to look"
    discloses = "the same kind of sums as in training, for a first head; the two share its privacy"
    reads = EVIDENCE

    def __init__(self, study: Study, layout: Layout, privacy: Privacy) -> None:
        super().__init__(study, layout, privacy)
        (self.width,) = layout.shape_of(EVIDENCE)
        self.mu = head_mu(study) * math.sqrt(FIRST_PART)

    def losses(self, state: StudyState) -> tuple[float | None, ...]:
        return state.sums_of(self.name)

    def noted(self, state: StudyState, losses: tuple[float | None, ...]) -> StudyState:
        return replace(state, part_losses=state.part_losses | {self.name: losses})

    def problem_at(self, site: LocalSite, state: StudyState) -> LocalProblem:
        return self.problem(site.head_inputs(Split.TRAIN)[:, : self.width], site.cases(Split.TRAIN))

    def install(self, tensors: dict[str, Weights], coefficients: Floats) -> None:
        weights = self._unscaled(tensors, coefficients)
        centred = (weights * tensors["head.centre"][: self.width]).tolist()
        bias = coefficients[:, -1] - np.array(list(map(math.fsum, centred)))
        tensors[FIRST_HEAD][:] = np.column_stack([weights, bias])
        tensors[EVIDENCE][:] = self.evidence(tensors, coefficients)

    def evidence(self, tensors: dict[str, Weights], coefficients: Floats) -> Weights:
        """For the study's positive classes. Without any, a first class is taken for the normal."""
        weights, is_exclusive = self._unscaled(tensors, coefficients), self._task.exclusive
        chosen = positive_classes(self._study) or range(is_exclusive, len(weights))
        against = is_exclusive * sum(weights) / len(weights)
        return np.asarray(sum(weights[n] - against for n in chosen), np.float32)

    def _unscaled(self, tensors: dict[str, Weights], coefficients: Floats) -> Floats:
        spread = np.maximum(tensors["head.spread"][: self.width].astype(np.float64), 1e-3)
        return np.asarray(coefficients[:, :-1] / (spread * math.sqrt(self.width)))


class StandardiseAttendedStage(StandardiseStage):
    """Puts the features that attention adds on the scale of the others."""

    name = "attended"
    title = "Standardising the attended features"
    discloses = "the mean and spread of the features where the first head points"

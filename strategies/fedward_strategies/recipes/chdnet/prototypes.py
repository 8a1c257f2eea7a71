"""Each defect's prototype: the mean feature of its training patients, from a sum of its own."""

from dataclasses import replace

import numpy as np
from pydantic import Field

from fedward_core.arrays import Floats, Integers
from fedward_core.protocol.messages import Request
from fedward_core.records import Record
from fedward_core.study.charter import MIN_SITE_PATIENTS
from fedward_core.study.config import Study
from fedward_core.training.weights import Layout, Weights
from fedward_strategies.driver import GlobalWeights, StudyState, SumResult, request_of
from fedward_strategies.recipes.chdnet.options import Options
from fedward_strategies.secure_sum.fixed_point import statistics_ring
from fedward_strategies.statistics.histograms import patient_weights
from fedward_strategies.statistics.noise import Contribution, Exact, Privacy

PROTOTYPES = "prototypes"
"""The model's tensor, (classes, width). A class without a prototype has zeros."""
MU = 3.0
"""The noise, as the sum's Gaussian-DP parameter for a typical patient."""


class PrototypeInputs(Record):
    """The class whose prototype is asked for."""

    defect: int = Field(ge=0)


def groups_of(study: Study) -> dict[str, int]:
    """By the name of each defect's group, its class."""
    return {f"defect-{defect}": defect for defect in Options.of(study).defects(study)}


class PrototypeStage:
    """A round a defect. In one sum for all, a defect that only one site has would be laid bare."""

    name = PROTOTYPES
    title = "Averaging each defect's features"
    discloses = (
        "for each defect, the sum of its training patients' features. A site with under "
        f"{MIN_SITE_PATIENTS} of them declines, and the coordinator sees that it does"
    )

    def __init__(self, study: Study, layout: Layout) -> None:
        self._groups = groups_of(study)
        self._layout = layout
        (self._width,) = (each.shape[1] for each in layout.tensors if each.name == PROTOTYPES)
        self.rounds = len(self._groups)
        self.ring = statistics_ring(1 + self._width, fraction_bits=16)

    def next(self, state: StudyState) -> Request | None:
        done, defects = len(state.sums_of(self.name)), self._summable(state)
        if done == len(defects):
            return None
        return request_of(self, state, PrototypeInputs(defect=defects[done]), done + 1)

    def fold(self, state: StudyState, total: SumResult) -> StudyState:
        patients, summed = np.split(total.decoded(), [1])
        return self._noted(state, (summed / np.maximum(patients, 1)).astype(np.float32))

    def skip(self, state: StudyState) -> StudyState:
        return self._noted(state, np.zeros(self._width, np.float32))

    def _summable(self, state: StudyState) -> list[int]:
        return [defect for group, defect in self._groups.items() if group in state.groups]

    def _noted(self, state: StudyState, prototype: Weights) -> StudyState:
        """The model changes only after the last, since each change sends it whole."""
        before, defects = state.sums_of(self.name), self._summable(state)
        found = (*(state.memory if before else ()), prototype)
        state = state.after_sum(self.name)
        if len(found) < len(defects):
            return replace(state, memory=found)
        weights = state.model.weights.copy()
        self._layout.split(weights)[PROTOTYPES][defects] = found
        return replace(state, model=GlobalWeights.of(weights), memory=())


def prototype_contribution(features: Floats, patients: Integers, privacy: Privacy) -> Contribution:
    """From a row for each example of the defect. Each patient weighs one."""
    weights, unit = patient_weights(patients), privacy.deviation(PROTOTYPES, 1, 0)
    own = np.append(1, weights @ features / weights.sum())
    spread = float(np.linalg.norm(features - own[1:], axis=1).mean())
    deviations = np.append(0, np.full(features.shape[1], unit * spread / MU))
    # The count's noise goes into the weight of the site's mean too, and so cancels in the end.
    return [Exact(weights.sum() * own, deviations, along=unit * own)]

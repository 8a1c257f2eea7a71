"""Learn where lesions are: a linear map from each patch's features to its share of the outline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedward_core.arrays import Floats
from fedward_core.study.splits import part_of
from fedward_core.training.data import Sample
from fedward_core.training.weights import Layout, Weights
from fedward_strategies.driver import StudyState
from fedward_strategies.stages.descent import DescentStage
from fedward_strategies.statistics.descent import BIAS_INPUT
from fedward_strategies.statistics.noise import Contribution, Privacy

OUTLINED = "outlined"
"""The group of training examples that have an outline or a box around a lesion."""
FINDER = "finder.coefficients"
MIN_OUTLINED = 40
"""With fewer patients, the noise would outweigh what they teach."""
MAX_OUTLINED = 350
MAX_IMAGES_A_PATIENT = 3
"""More teach the finder little, and each costs a pass through the backbone."""
SHORTEST_GRADIENT = 0.04
"""A patient's gradient is scaled to length one, unless it is shorter than this."""


@dataclass(frozen=True)
class Patches:
    """Patches drawn from one patient's images, from inside and outside the lesions."""

    inputs: NDArray[np.float16]
    """(n, width) Each of length one."""
    shares: Floats
    """(n,) or (n, maps) How much of each lies inside the outline."""


class LocateStage(DescentStage):
    """Fits the lesion finder. Without enough outlines it is passed over."""

    name = "locate"
    title = "Learning where lesions are"
    discloses = "the sum of outlined training patients' gradients for the lesion finder, clipped"
    mu = 0.7
    clip = 1.0
    reach = 3.0
    tensor = FINDER
    group: str | None = OUTLINED
    """Whose patients it learns from. None: all who train."""

    def __init__(self, rounds: int, layout: Layout, privacy: Privacy) -> None:
        *maps, length = layout.shape_of(self.tensor)
        super().__init__(rounds, (math.prod(maps), length - 1), 0, layout, privacy)

    def patients(self, state: StudyState) -> int:
        count = state.trained_on(self.group)
        # Under `epsilon`, noise alone can count that many.
        is_enough = count and count.patients >= MIN_OUTLINED + 2 * state.count_noise
        return min(count.patients, MAX_OUTLINED) if count and is_enough else 0

    def rate(self, patients: int, curvature: float) -> float:
        """Gradients are of one length, so only their number sets the step."""
        return min(self.reach / patients, super().rate(patients, 1e-9))

    def install(self, tensors: dict[str, Weights], coefficients: Floats) -> None:
        tensors[self.tensor][:] = coefficients

    def drawn(self, state: StudyState, outlined: Sequence[Sample]) -> list[list[Sample]]:
        """By patient. Whether one is drawn depends on no other patient."""
        everyone = state.trained_on(self.group)
        assert everyone is not None, "the stage is passed over otherwise"
        by_patient: dict[str, list[Sample]] = {}
        for sample in outlined:
            if part_of(sample.patient, everyone.patients) < MAX_OUTLINED:
                by_patient.setdefault(sample.patient, []).append(sample)
        steps = ((each, -(-len(each) // MAX_IMAGES_A_PATIENT)) for each in by_patient.values())
        return [samples[::step] for samples, step in steps]

    def contribution_for(self, state: StudyState, patients: Sequence[Patches]) -> Contribution:
        point = self.descent(state).point.astype(np.float32)
        gradient = np.zeros(point.shape)
        for each in patients:
            inputs = each.inputs.astype(np.float32)
            logits = point[:, :-1] @ inputs.T + point[:, -1:]
            residuals = (1 + np.tanh(logits / 2)) / 2 - each.shares.T
            own = np.c_[residuals @ inputs, BIAS_INPUT * residuals.sum(axis=1)] / len(inputs)
            gradient += np.nan_to_num(own / max(np.linalg.norm(own), SHORTEST_GRADIENT))
        return self.contribution_of(state, gradient.ravel(), 0, 0)

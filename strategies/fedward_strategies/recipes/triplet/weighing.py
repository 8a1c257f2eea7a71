"""Pre-training on a frozen backbone: how much each group of the head's features is to count.

A group is one summary of one layer. Those that hold still along a clip and differ between patients
gain weight. So few numbers bear the sums' noise, which a projection's many thousands would not.
"""

import math

import numpy as np

from fedward_core.arrays import Floats
from fedward_core.study.config import Study
from fedward_core.training.weights import Layout, Weights
from fedward_strategies.driver import StudyState
from fedward_strategies.stages.descent import DescentStage
from fedward_strategies.statistics.noise import Privacy

PRETRAIN = "pretrain"
CLIPS = "clips"
"""The group of training patients' clips that have an anchor."""
GROUP_WEIGHTS = "group_weights"
LOG_WEIGHT_LIMIT = 1.0
"""No group is lost: what changes along a clip may be the finding."""


class WeighStage(DescentStage):
    """Its coefficients are the logarithms of the groups' weights. It has no use for their bias."""

    name = PRETRAIN
    title = "Pre-training on clips"
    discloses = (
        "the sum of training patients' gradients, each clipped, for how much each layer's features "
        "count; and the loss. They come from clips, labelled or not"
    )
    mu = 1.0
    clip = 1.0

    def __init__(self, rounds: int, study: Study, layout: Layout, privacy: Privacy) -> None:
        (groups,) = layout.shape_of(GROUP_WEIGHTS)
        super().__init__(1 if study.is_trial else rounds, (1, groups), 0, layout, privacy)
        self.reach = 0.06 * math.sqrt(groups)

    def patients(self, state: StudyState) -> int:
        count = state.trained_on(CLIPS)
        return count.patients if count else 0

    def rate(self, patients: int, curvature: float) -> float:
        """Gradients are of one length, so only their number sets the step."""
        return self.reach / patients

    def install(self, tensors: dict[str, Weights], coefficients: Floats) -> None:
        """The head divides by the spread, so the model stays `standard`'s in form."""
        logs = coefficients[0, :-1].clip(-LOG_WEIGHT_LIMIT, LOG_WEIGHT_LIMIT)
        # Maths libraries differ in exp's last bit, and a replay must not. This is Padé's form.
        weights = (12 + 6 * logs + logs * logs) / (12 - 6 * logs + logs * logs)
        weights /= math.sqrt(math.fsum(weights * weights) / len(weights))
        tensors[GROUP_WEIGHTS][:] = weights
        spread = tensors["head.spread"]
        spread[:] = spread / np.repeat(weights, len(spread) // len(weights))

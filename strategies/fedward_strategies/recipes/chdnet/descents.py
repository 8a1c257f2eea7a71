"""The two noisy descents that `chdnet` changes or adds on a frozen backbone."""

import numpy as np

from fedward_core.arrays import Flags, Floats
from fedward_core.study.config import Study
from fedward_core.training.weights import Layout
from fedward_strategies.stages.descent import HeadStage
from fedward_strategies.stages.locate import LocateStage
from fedward_strategies.statistics.noise import Privacy
from fedward_strategies.statistics.task import task_of

CELL_ROUNDS = 12
FROZEN_LOG_SIGMA_LIMIT = 0.3
"""A wider range lets the head give up on the hard examples, which are where it learns most."""


class CellStage(LocateStage):
    """Fits the feedback cell's classifier of patches, as the lesion finder is fitted."""

    name = "attend"
    title = "Learning what a defect looks like"
    discloses = "the sum of training patients' gradients for the maps of defects, clipped"
    tensor = "cell.coefficients"
    group = None

    def __init__(self, study: Study, layout: Layout, privacy: Privacy) -> None:
        super().__init__(1 if study.is_trial else CELL_ROUNDS, layout, privacy)


class VarianceHeadStage(HeadStage):
    """The loss is exp(-2z) CE + z, where z is one more linear output for each decision.

    Only training needs z, so the model does not keep it.
    """

    def __init__(self, study: Study, layout: Layout, privacy: Privacy) -> None:
        super().__init__(study, layout, privacy, task_of(study).questions(len(study.classes)))

    def residuals(self, logits: Floats, truth: Flags, priors: Floats) -> Floats:
        own, raw = np.split(logits, [len(priors)], axis=-1)
        errors = super().residuals(own, truth, priors)
        if self._task.exclusive:
            wrong = -(errors * truth).sum(axis=-1, keepdims=True)
        else:
            wrong = np.abs(errors)
        entropy, within = -np.log(np.maximum(1 - wrong, 1e-9)), np.tanh(raw)
        precision = np.exp(-2 * FROZEN_LOG_SIGMA_LIMIT * within)
        of_raw = (1 - 2 * precision * entropy) * FROZEN_LOG_SIGMA_LIMIT * (1 - within**2)
        return np.concatenate([precision * errors, of_raw], axis=-1)

"""A site whose training takes no time, so that a round is all overhead."""

from dataclasses import replace

import numpy as np

from fedward_client.home import Approval, SiteHome
from fedward_core.progress import Progress
from fedward_core.study.splits import Split
from fedward_core.training.data import Outputs
from fedward_core.training.site import Update
from fedward_core.training.weights import Role
from tests.support.in_process import LAYOUT, PointsWork, patients
from tests.support.served import seed_of


class IdleWork(PointsWork):
    """The first weights are a linear model, so that a study can end. The rest move by noise."""

    def __init__(self, home: SiteHome, approval: Approval, progress: Progress) -> None:
        seed = seed_of(home)
        super().__init__(approval.charter, seed, patients())
        size = approval.charter.layout.size(Role.TRAINED, Role.RUNNING_MEAN, Role.RUNNING_VARIANCE)
        # Not zeros, since Flower sends equal chunks of an array only once.
        self._change = np.random.default_rng(seed).random(size, np.float32)
        self._change *= 1e-3

    def features(self, split: Split) -> np.ndarray:
        shape = (LAYOUT.embedding_width, self.charter.layout.embedding_width)
        return super().features(split) @ np.random.default_rng(0).standard_normal(shape, np.float32)

    def outputs(self, split: Split, temperature: float = 1.0) -> Outputs:
        return replace(super().outputs(split, temperature), embeddings=self.features(split))

    def train(self, *arguments: object) -> Update:
        self.weights = self.weights[: LAYOUT.size()]
        update = super().train(*arguments)
        self._change[: LAYOUT.size()] = update.change
        return replace(update, change=self._change)

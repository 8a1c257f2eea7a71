"""A site whose training takes no time, so that a round is all overhead."""

from dataclasses import replace

import numpy as np

from fedward_client.home import Approval, SiteHome
from fedward_core.progress import Progress
from fedward_core.training.data import Outputs
from fedward_core.training.site import Update
from fedward_core.training.weights import Role
from tests.support.in_process import LAYOUT, PointsWork, patients


class IdleWork(PointsWork):
    """The first weights are a linear model, so that a study can end. The rest move by noise."""

    def __init__(self, home: SiteHome, approval: Approval, progress: Progress) -> None:
        seed = list(home.path.name.encode())
        super().__init__(approval.charter, seed, patients())
        size = approval.charter.layout.size(Role.TRAINED, Role.RUNNING_MEAN, Role.RUNNING_VARIANCE)
        # Not zeros, since Flower sends equal chunks of an array only once.
        self._change = np.random.default_rng(seed).random(size, np.float32)
        self._change *= 1e-3

    def outputs(self, *arguments: object, **options: object) -> Outputs:
        outputs = super().outputs(*arguments, **options)
        shape = (LAYOUT.embedding_width, self.charter.layout.embedding_width)
        mixing = np.random.default_rng(0).standard_normal(shape, np.float32)
        return replace(outputs, embeddings=outputs.embeddings @ mixing)

    def train(self, *arguments: object) -> Update:
        self.weights = self.weights[: LAYOUT.size()]
        update = super().train(*arguments)
        self._change[: LAYOUT.size()] = update.change
        return replace(update, change=self._change)

"""The site's data and network, as a recipe sees them."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fedward_client.consent import require_unchanged
from fedward_client.drift.reference import save_reference
from fedward_client.home import Approval, SiteHome
from fedward_client.site_calibration import SiteCalibration
from fedward_client.site_results import site_results
from fedward_client.study_data import read_study_data
from fedward_client.training.device import to_best_device, training_precision
from fedward_client.training.features import features_of
from fedward_client.training.trainer import train_round
from fedward_core.errors import FedwardError
from fedward_core.local import Cases, Loss, Outputs
from fedward_core.messages import Request
from fedward_core.progress import Progress
from fedward_core.release import Release
from fedward_core.splits import Split
from fedward_core.weights import Role, Weights
from fedward_strategies.driver import Model
from fedward_strategies.recipes.standard import site as recipe
from fedward_strategies.recipes.standard.model import Network
from fedward_strategies.secure_sum.fixed_point import Vector


class LocalWork:
    def __init__(self, home: SiteHome, approval: Approval, progress: Progress) -> None:
        self._charter = approval.charter
        self._study = approval.charter.study
        self._folder = home.study(approval.charter.digest())
        self._progress = progress
        self._data = read_study_data(home, approval.data, self._study, progress)
        require_unchanged(approval, self._data.digest())
        self._data.write_splits(home.splits)
        self._network = Network(self._study)
        if self._network.layout != self._charter.layout:
            raise FedwardError(
                f"This site builds '{self._study.model}' differently from the coordinator.",
                "Install the same versions of fedward and timm as the coordinator.",
            )
        to_best_device(self._network)
        self._model: Model | None = None
        self._features: dict[tuple[Split, bool], NDArray[np.float32]] = {}

    def vector(self, request: Request, model: Model) -> Vector | None:
        self._use(model)
        return recipe.vector(self, self._charter, request)

    def finish(self, release: Release) -> None:
        self._use(Model(release.weights, release.manifest.weights))
        temperature = release.manifest.calibration.temperature
        outputs = {split: self.outputs(split, temperature) for split in Split}
        calibration = SiteCalibration.fit(
            release.manifest, outputs[Split.CALIBRATION].logits, self.cases(Split.CALIBRATION)
        )
        calibration.save(self._folder.calibration)
        results = site_results(release.manifest, calibration, self._data, outputs[Split.TEST])
        results.save(self._folder.results)
        save_reference(self._folder.drift, release.manifest, self._data, outputs)

    def cases(self, split: Split) -> Cases:
        return self._data.cases[split]

    def outputs(self, split: Split, temperature: float = 1.0, *, rough: bool = False) -> Outputs:
        if (split, rough) not in self._features:
            with training_precision(self._network.head.weight.device, enabled=rough):
                self._features[split, rough] = features_of(
                    self._network, self._pixels(split), len(self.cases(split)), self._progress
                )
        return self._network.outputs(self._features[split, rough], temperature)

    def train(self, loss: Loss, round_number: int) -> tuple[Weights, float]:
        # From here on the network no longer holds the request's model, even if training fails.
        start, self._model = self._model, None
        assert start is not None, "a request comes first"
        mean_loss = train_round(
            self._network,
            self._pixels(Split.TRAIN),
            self.cases(Split.TRAIN).truth,
            loss,
            self._study,
            round_number,
            self._progress,
        )
        layout = self._charter.layout
        summed = layout.size() - layout.size(Role.FROZEN)
        return self._network.read_weights()[:summed] - start.weights[:summed], mean_loss

    def _use(self, model: Model) -> None:
        if self._model is None or self._model.digest != model.digest:
            self._network.write_weights(model.weights)
            self._features.clear()
            self._model = model

    def _pixels(self, split: Split) -> Callable[[int], NDArray[np.uint8]]:
        indices = self._data.indices[split]
        return lambda row: self._data.dataset.pixels(indices[row])

"""A release, ready to score images."""

from collections.abc import Sequence

from fedward_client.data import Dataset
from fedward_client.training.device import to_best_device
from fedward_client.training.features import features_of
from fedward_core.local import Outputs
from fedward_core.progress import Progress, silent
from fedward_core.release import Release
from fedward_strategies.recipes.standard.model import Network


class Predictor:
    def __init__(self, release: Release) -> None:
        self._temperature = release.manifest.calibration.temperature
        self._network = Network(release.study)
        self._network.write_weights(release.weights)
        to_best_device(self._network)

    def outputs(
        self, dataset: Dataset, indices: Sequence[int], progress: Progress = silent
    ) -> Outputs:
        """Row for row with `indices`."""
        features = features_of(
            self._network, lambda row: dataset.pixels(indices[row]), len(indices), progress
        )
        return self._network.outputs(features, self._temperature)

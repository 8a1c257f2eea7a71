"""A release, ready to score images."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedward_client.data.dataset import Dataset
from fedward_client.training.cpu_kernels import Packed
from fedward_client.training.device import to_best_device
from fedward_client.training.features.batches import features_of
from fedward_client.training.personalisation import Personalisation
from fedward_core.progress import Progress, silent
from fedward_core.study.release import Release
from fedward_core.training.data import Outputs
from fedward_core.training.weights import Weights
from fedward_strategies.nn.network import Network
from fedward_strategies.recipes import network_of


class Predictor:
    """A release's network and a site's personalisation, ready to score images."""

    def __init__(self, release: Release, own: Personalisation | None = None) -> None:
        self._temperature = release.manifest.calibration.temperature
        self._own = own or Personalisation()
        self._packed: Packed = {}

        def holding(weights: Weights) -> Network:
            network = network_of(release.study, weights)
            to_best_device(network)
            return network

        self._network = holding(release.weights)
        own_weights = self._own.own_weights(release.weights)
        self.own_network = self._network if own_weights is None else holding(own_weights)

    def twin(self) -> Self:
        """For another thread, since a pass hooks into its network. The weights are not copied."""
        twin = copy(self)
        twin._network = twin.own_network = _twin_of(self._network)
        if self.own_network is not self._network:
            twin.own_network = _twin_of(self.own_network)
        return twin

    def outputs(
        self, dataset: Dataset, indices: Sequence[int], progress: Progress = silent
    ) -> Outputs:
        """The shared model's, row for row with `indices`."""
        features = self._features(self._network, dataset, indices, progress)
        return self._network.outputs(features, self._temperature)

    def shared_and_own(
        self, dataset: Dataset, indices: Sequence[int], progress: Progress = silent
    ) -> tuple[Outputs, Outputs]:
        """They differ in the logits alone: the baselines of the rest are the shared model's."""
        features = self._features(self._network, dataset, indices, progress)
        shared = self._network.outputs(features, self._temperature)
        logits = shared.logits * self._temperature
        if self.own_network is not self._network:
            features = self._features(self.own_network, dataset, indices, progress)
            logits = self.own_network.outputs(features, 1.0).logits
        own = self._own.logits(logits, features)
        return shared, replace(shared, logits=own / self._temperature)

    def _features(
        self, network: Network, dataset: Dataset, indices: Sequence[int], progress: Progress
    ) -> NDArray[np.float32]:
        return features_of(
            network, lambda row: dataset.pixels(indices[row]), len(indices), progress, self._packed
        )


def _twin_of(network: Network) -> Network:
    twin = network_of(network.study)
    twin.load_state_dict(network.state_dict(keep_vars=True), assign=True)
    return twin.to(network.device)

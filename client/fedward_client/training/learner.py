"""Labelled examples and a network, as a recipe sees them."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fedward_client.personalisation import Personalisation
from fedward_client.training.device import training_precision
from fedward_client.training.features import features_of
from fedward_client.training.head_trainer import train_head
from fedward_client.training.memory import FOLDER, RoundMemory
from fedward_client.training.steering import Steering
from fedward_client.training.trainer import BatchLogits, train_round, varied_logits
from fedward_core.local import Cases, Floats, Objective, Outputs, Update
from fedward_core.progress import Progress
from fedward_core.splits import Split
from fedward_core.study import Study
from fedward_core.weights import Role, Weights
from fedward_strategies.driver import Model
from fedward_strategies.personal import Seen, choose_head
from fedward_strategies.recipes.standard.model import Network
from fedward_strategies.strategy import strategy_of

Pixels = Callable[[Split, int], NDArray[np.uint8]]
"""An example's frames, by its row in the split."""


class _Key(NamedTuple):
    weights: str
    split: Split
    rough: bool


class Learner:
    """Implements `LocalSite`. `folder` keeps the strategy's memory and the personalisation."""

    def __init__(
        self,
        study: Study,
        network: Network,
        cases: Mapping[Split, Cases],
        pixels: Pixels,
        folder: Path,
        progress: Progress,
    ) -> None:
        self.study = study
        self.network = network
        self.progress = progress
        self._cases = cases
        self._pixels = pixels
        self._folder = folder
        self._memory = RoundMemory(folder / FOLDER)
        self._model: Model | None = None
        self._loaded: str | None = None
        """The hash of the weights that the network holds, if it is known."""
        self._features: dict[_Key, NDArray[np.float32]] = {}
        self._first_with_backbone: Model | None = None

    def use(self, model: Model) -> None:
        if self._model is None or self._model.digest != model.digest:
            # Rough features serve one round. The exact ones of a finished model are needed again.
            self._features = {key: kept for key, kept in self._features.items() if not key.rough}
        self._model = model

    @property
    def model(self) -> Model:
        assert self._model is not None, "a request comes first"
        return self._model

    @property
    def weights(self) -> Weights:
        return self.model.weights

    def cases(self, split: Split) -> Cases:
        return self._cases[split]

    def outputs(self, split: Split, temperature: float = 1.0, *, rough: bool = False) -> Outputs:
        return self.network.outputs(self._features_under(self.model, split, rough), temperature)

    def head_inputs(self, split: Split) -> NDArray[np.float32]:
        head = self.network.head
        features = self._features_under(self.model, split)[:, : head.in_features]
        return head.standardised(head.weight.new_tensor(features)).cpu().numpy()

    def own_logits(self, split: Split, temperature: float) -> Floats:
        own = self.personalisation()
        seen = self._seen(own, split)
        return own.logits(seen.logits, seen.features) / temperature

    def personalisation(self) -> Personalisation:
        """Made once for a model and then stored, so the one calibrated is the one applied."""
        if stored := Personalisation.load(self._folder, self.model.digest):
            return stored
        own = Personalisation()
        weights = strategy_of(self.study, self.network.layout).own_weights(self)
        if weights is not None:
            places = np.flatnonzero(weights != self.weights)
            own = Personalisation(None, places, weights[places])
        if self.study.personalise:
            training, validation = (self._seen(own, s) for s in (Split.TRAIN, Split.VALIDATION))
            head = choose_head(training, validation, self.study)
            own = Personalisation(head, own.places, own.values)
        own.save(self._folder, self.model.digest)
        return own

    def train(
        self,
        objective: Objective,
        round_number: int,
        *,
        start: Weights | None = None,
        pull: float = 0.0,
        push: Weights | None = None,
    ) -> Update:
        network, study = self.network, self.study
        model = self.model if start is None else Model.of(start)
        self._load(model)
        head, device = network.head, network.head.weight.device
        targets = torch.from_numpy(self.cases(Split.TRAIN).truth).float().to(device)
        steering = Steering(network, pull, push)
        try:
            if study.is_frozen:
                features = self._features_under(model, Split.TRAIN)[:, : head.in_features]
                inputs = torch.from_numpy(features).to(device)
                loss = train_head(head, inputs, targets, objective, study, round_number, steering)
            else:
                logits = self.training_logits()
                loss = train_round(
                    network,
                    logits,
                    targets,
                    objective.loss,
                    study,
                    round_number,
                    steering,
                    self.progress,
                )
        finally:
            self._loaded = None
        trained = network.read_summed_weights()
        return Update(trained - model.weights[: len(trained)], loss)

    def training_logits(self) -> BatchLogits:
        return varied_logits(self.network, partial(self._pixels, Split.TRAIN), self.study.modality)

    def extract(self, split: Split, rough: bool) -> NDArray[np.float32]:
        """The features of the split's examples, under the weights that the network holds."""
        pixels, count = partial(self._pixels, split), len(self.cases(split))
        with training_precision(self.network.head.weight.device, enabled=rough):
            return features_of(self.network, pixels, count, self.progress)

    def remember(self, round_number: int, arrays: Mapping[str, Weights]) -> None:
        self._memory.remember(round_number, arrays)

    def recall(self, before_round: int) -> Mapping[str, Weights] | None:
        return self._memory.recall(before_round)

    def _seen(self, own: Personalisation, split: Split) -> Seen:
        weights = own.own_weights(self.weights)
        features = self._features_under(self.model if weights is None else Model.of(weights), split)
        return Seen(self.cases(split), features, self.network.outputs(features, 1.0).logits)

    def _features_under(
        self, model: Model, split: Split, rough: bool = False
    ) -> NDArray[np.float32]:
        self._load(model)
        key = _Key(model.digest, split, rough)
        if self.study.is_frozen:
            # One exact pass then serves every round, and the calibration too.
            key = _Key(self._backbone_of(model), split, False)
        if key not in self._features:
            self._features[key] = self.extract(split, key.rough)
        return self._features[key]

    def _backbone_of(self, model: Model) -> str:
        """The hash of the first model seen that has the same frozen weights."""
        frozen = slice(-self.network.layout.size(Role.FROZEN), None)
        first = self._first_with_backbone
        if first is None or not np.array_equal(first.weights[frozen], model.weights[frozen]):
            first = self._first_with_backbone = model
            self._features.clear()
        return first.digest

    def _load(self, model: Model) -> None:
        if self._loaded != model.digest:
            self.network.write_weights(model.weights)
            self._loaded = model.digest

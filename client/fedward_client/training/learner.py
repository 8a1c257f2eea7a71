"""Labelled examples and a network, as a recipe sees them."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedward_client.personalisation import Personalisation
from fedward_client.training.device import training_precision
from fedward_client.training.features import features_of
from fedward_client.training.memory import RoundMemory
from fedward_client.training.trainer import train_round
from fedward_core.local import Cases, Floats, Loss, Outputs, Remembered, Update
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
        self._memory = RoundMemory(folder / "memory")
        self._model: Model | None = None
        self._loaded: str | None = None
        """The hash of the weights that the network holds, if it is known."""
        self._features: dict[tuple[str, Split, bool], NDArray[np.float32]] = {}

    def use(self, model: Model) -> None:
        if self._model is None or self._model.digest != model.digest:
            self._features.clear()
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
            head = choose_head(training, validation, self.study.multi_label)
            own = Personalisation(head, own.places, own.values)
        own.save(self._folder, self.model.digest)
        return own

    def train(
        self,
        loss: Loss,
        round_number: int,
        *,
        start: Weights | None = None,
        pull: float = 0.0,
        push: Weights | None = None,
    ) -> Update:
        if start is None:
            self._load(self.model)
            start = self.weights
        else:
            self.network.write_weights(start)
        # From here on the network holds no known model, even if training fails.
        self._loaded = None
        mean_loss = train_round(
            self.network,
            lambda row: self._pixels(Split.TRAIN, row),
            self.cases(Split.TRAIN).truth,
            loss,
            self.study,
            round_number,
            self.progress,
            pull=pull,
            push=push,
        )
        layout = self.network.layout
        summed = layout.size() - layout.size(Role.FROZEN)
        return Update(self.network.read_weights()[:summed] - start[:summed], mean_loss)

    def remember(self, round_number: int, arrays: Mapping[str, Weights]) -> None:
        self._memory.remember(round_number, arrays)

    def recall(self, before_round: int) -> Remembered | None:
        return self._memory.recall(before_round)

    def _seen(self, own: Personalisation, split: Split) -> Seen:
        weights = own.own_weights(self.weights)
        features = self._features_under(self.model if weights is None else Model.of(weights), split)
        return Seen(self.cases(split), features, self.network.outputs(features, 1.0).logits)

    def _features_under(
        self, model: Model, split: Split, rough: bool = False
    ) -> NDArray[np.float32]:
        self._load(model)
        key = (model.digest, split, rough)
        if key not in self._features:
            with training_precision(self.network.head.weight.device, enabled=rough):
                self._features[key] = features_of(
                    self.network,
                    lambda row: self._pixels(split, row),
                    len(self.cases(split)),
                    self.progress,
                )
        return self._features[key]

    def _load(self, model: Model) -> None:
        if self._loaded != model.digest:
            self.network.write_weights(model.weights)
            self._loaded = model.digest

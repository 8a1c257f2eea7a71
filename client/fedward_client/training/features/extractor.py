"""A network's features for a site's examples, from the store wherever it has them."""

from collections.abc import Callable, Sequence
from itertools import count

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedward_client.training.features.batches import features_of
from fedward_client.training.features.kept_layers import KeptLayers
from fedward_client.training.features.store import ExampleKey, FeatureStore
from fedward_core import VERSION
from fedward_core.progress import Progress
from fedward_core.training.data import Sample
from fedward_core.training.weights import Weights
from fedward_strategies.driver import GlobalWeights
from fedward_strategies.nn.network import Network
from fedward_strategies.recipes import options_of
from fedward_strategies.starting_weights import digest_of

_BEHIND_LAYERS = {"edition", "model", "pooling"}
_BEHIND_FEATURES = {*_BEHIND_LAYERS, "recipe", "recipe_options", "find_lesions"}


class Extractor:
    """Each method is given the model whose weights the network holds."""

    def __init__(self, network: Network, store: FeatureStore | None, examples: int) -> None:
        """`examples` is how many the site has in all."""
        self._network, self._store, self._examples = network, store, examples
        self.feature_names = PartHashes(lambda weights: [network.behind_features(weights)])
        self._backbone_names = PartHashes(network.behind_layers)
        self._layers: KeptLayers | None = None

    def features(
        self, model: GlobalWeights, samples: Sequence[Sample], progress: Progress, variant: str = ""
    ) -> NDArray[np.float32]:
        """`variant` names whatever the network holds in place of the model's own weights."""
        network, study = self._network, self._network.study
        if not samples:
            return np.empty((0, network.feature_width), np.float32)

        def compute(rows: Sequence[int]) -> NDArray[np.float32]:
            def scored(activity: str, done: int, total: int) -> None:
                progress(activity, rows[done - 1] + 1, len(samples))

            return self._computed(model, [samples[row] for row in rows], scored)

        keys = [ExampleKey(each.key[0], each.key[1] + variant) for each in samples if each.key]
        # A fine-tuned network's features serve one model, and would push out those that last.
        if not (self._store and study.is_frozen and len(keys) == len(samples)):
            return compute(range(len(samples)))
        if options_of(study).has_standard_features(study):
            study = study.model_copy(update={"recipe": "standard", "recipe_options": {}})
        reading = study.model_dump_json(include=_BEHIND_FEATURES)
        name = f"{VERSION} {reading} {self.feature_names.of(model)}"
        return self._store.features(name, keys, network.feature_width, compute)

    def kept_layers(self, model: GlobalWeights) -> KeptLayers | None:
        if not self._store:
            return None
        reading = self._network.study.model_dump_json(include=_BEHIND_LAYERS)
        name = f"{VERSION} layers {reading} {self._backbone_names.of(model)}"
        if not self._layers or self._layers.name != name:
            self._layers = KeptLayers(self._network, self._store, name)
        return self._layers if self._layers.can_hold(self._examples) else None

    def allocated(self, rows: int, width: int) -> NDArray[np.float32]:
        store = self._store
        return store.allocate(rows, width) if store else np.empty((rows, width), np.float32)

    def _computed(
        self, model: GlobalWeights, samples: Sequence[Sample], progress: Progress
    ) -> NDArray[np.float32]:
        network, done = self._network, count(1)
        finder = network.finder
        rereads = (finder and finder.is_trained) or getattr(network, "attends", False)
        if not (rereads and (kept := self.kept_layers(model))):
            return features_of(network, lambda n: samples[n].frames(), len(samples), progress)

        def features(frames: Tensor) -> Tensor:
            progress("Scoring", next(done), len(samples))
            return network.features(frames, [len(frames)])

        return torch.cat(kept.read(samples, features)).cpu().numpy()


class PartHashes:
    """Hashes one part of each model's weights, which successive models often share."""

    def __init__(self, part_of: Callable[[Weights], list[Weights]]) -> None:
        self._part_of = part_of
        self._model: GlobalWeights | None = None
        self._latest = ""

    def of(self, model: GlobalWeights) -> str:
        before, self._model = self._model, model
        if before and before.digest == model.digest:
            return self._latest
        part = self._part_of(model.weights)
        # Comparing is several times as fast as hashing.
        if not (before and all(map(np.array_equal, self._part_of(before.weights), part))):
            self._latest = digest_of(part)
        return self._latest

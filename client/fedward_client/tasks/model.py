"""What predicting outlines and predicting a number have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np
import torch
from PIL.Image import Image

from fedward_client.data.dataset import Dataset
from fedward_client.inference.answers import Seen
from fedward_client.inference.explanations import Explanation
from fedward_client.inference.model import Model
from fedward_client.inference.results import Prediction
from fedward_core.arrays import Pixels
from fedward_core.training.data import Outputs
from fedward_strategies.nn.augment import as_batch
from fedward_strategies.tasks.network import OutlineNetwork, described
from fedward_strategies.tasks.outlines import Maps


class TaskModel(Model, ABC):
    """A release of outlines or a number, under one rule."""

    _EXPLAINING = ("pictures",)

    @abstractmethod
    def _see(self, dataset: Dataset, index: int) -> Seen: ...

    @abstractmethod
    def _pictures(self, row: Prediction, dataset: Dataset, index: int) -> Mapping[str, Image]: ...

    def _explanation(self, row: Prediction, dataset: Dataset, index: int) -> Explanation:
        return {}, self._pictures(row, dataset, index)

    def _blank_row(self, dataset: Dataset, index: int, outputs: Outputs) -> Seen:
        example = dataset.examples[index]
        doubt = self._doubt(example, outputs)
        row = Prediction(
            file=example.file,
            prediction=(),
            set=(),
            refer=bool(doubt or self._rule.unfit_reasons),
            probabilities={},
            uncertainty=float(outputs.uncertainty[0]),
            unfamiliar=bool(doubt),
            undecided=(),
            details={},
        )
        return Seen(row, doubt, outputs.logits[0])

    @torch.no_grad()
    def _outlined(self, frames: Pixels) -> tuple[dict[int, Maps], Outputs]:
        """The maps of the frames that describe an example, by their places, and its outputs."""
        network, places = self._first.own_network, described(len(frames))
        assert isinstance(network, OutlineNetwork)
        batch, _ = as_batch([frames[places]], network.device)
        maps, features = network.eval().maps_and_features(batch)
        outputs = network.outputs(features.mean(0, keepdim=True).cpu().numpy(), 1.0)
        return dict(zip(places, np.asarray(maps.cpu()), strict=True)), outputs

"""What predicting outlines and predicting a number have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL.Image import Image
from pydantic import JsonValue

from fedward_client.data.dataset import Dataset, Owner, Skipped, Unreadable
from fedward_client.inference.explanations.folder import Pictures, folder_for
from fedward_client.inference.model import Model, nothing_usable
from fedward_client.inference.results import AnyPath, Prediction, Predictions
from fedward_client.training.threads import side_by_side
from fedward_core.arrays import Pixels
from fedward_core.errors import InputError
from fedward_core.progress import Progress, silent
from fedward_core.training.data import Outputs
from fedward_strategies.nn.augment import as_batch
from fedward_strategies.statistics.baselines import unfamiliar_among
from fedward_strategies.tasks.ejection import Contraction
from fedward_strategies.tasks.network import OutlineNetwork, described
from fedward_strategies.tasks.outlines import Maps

UNFAMILIAR = "unlike the images that the model learnt from"


@dataclass(frozen=True)
class Seen:
    """What a model made of one file, before its unit is put together."""

    row: Prediction
    doubt: str
    """Why the model cannot judge the file, if it cannot."""
    logit: float = 0.0
    contraction: Contraction | None = None
    is_loop: bool = False


class TaskModel(Model, ABC):
    """A release of outlines or a number, under one rule."""

    def predict(
        self, *inputs: AnyPath, explain: AnyPath | None = None, progress: Progress = silent
    ) -> Predictions:
        folder = None if explain is None else folder_for(Path(explain), map(Path, inputs))
        seen, skipped, unreadable = list[Seen](), list[Skipped](), list[Unreadable]()
        with closing(self._datasets(inputs, progress)) as datasets:
            for dataset in datasets:
                start, count = len(seen), len(dataset.examples)
                with side_by_side() as pool:
                    for each in pool.map(partial(self._see, dataset), range(count)):
                        seen.append(each)
                        progress("Scoring", len(seen), start + count)
                if folder:
                    written = Pictures(folder)
                    for index in range(count):
                        progress("Explaining", index, count)
                        each = seen[start + index]
                        seen[start + index] = self._explained(each, dataset, index, written)
                skipped += dataset.skipped
                unreadable += dataset.unreadable
        if not seen:
            raise nothing_usable(skipped)
        # Only all the inputs together show whose each file is, and the last part says so.
        return self._finished(seen, skipped, unreadable, dataset.owners)

    @abstractmethod
    def _see(self, dataset: Dataset, index: int) -> Seen: ...

    @abstractmethod
    def _pictures(self, row: Prediction, dataset: Dataset, index: int) -> Mapping[str, Image]: ...

    @abstractmethod
    def _finished(
        self,
        seen: list[Seen],
        skipped: list[Skipped],
        unreadable: list[Unreadable],
        owners: Mapping[str, Owner],
    ) -> Predictions: ...

    def _blank_row(self, dataset: Dataset, index: int, outputs: Outputs) -> Seen:
        example = dataset.examples[index]
        is_far = bool(unfamiliar_among(outputs, self._manifest.calibration)[0])
        doubt = example.not_assessable or UNFAMILIAR * is_far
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
        return Seen(row, doubt)

    @torch.no_grad()
    def _outlined(self, frames: Pixels) -> tuple[dict[int, Maps], Outputs]:
        """The maps of the frames that describe an example, by their places, and its outputs."""
        network, places = self._first.own_network, described(len(frames))
        assert isinstance(network, OutlineNetwork)
        batch, _ = as_batch([frames[places]], network.device)
        maps, features = network.eval().maps_and_features(batch)
        outputs = network.outputs(features.mean(0, keepdim=True).cpu().numpy(), 1.0)
        return dict(zip(places, np.asarray(maps.cpu()), strict=True)), outputs

    def _explained(self, seen: Seen, dataset: Dataset, index: int, written: Pictures) -> Seen:
        found: dict[str, JsonValue]
        try:
            pictures = self._pictures(seen.row, dataset, index)
            paths = written.add(seen.row.file, pictures) if pictures else []
            found = {"pictures": list(paths), "not_explained": ""}
        except InputError as error:
            # An original is read afresh, and one that has gone must not cost the other rows.
            found = {"pictures": [], "not_explained": error.cause}
        return replace(seen, row=replace(seen.row, details=seen.row.details | found))

"""An earlier release that a site names, to keep only the frames in which it sees a lesion."""

import json
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit

from fedward_client.data.labels.site_file import NamedLesionModel
from fedward_core.arrays import Flags, Pixels
from fedward_core.errors import InputError
from fedward_core.files import sha256
from fedward_core.progress import silent
from fedward_core.study.config import Study
from fedward_core.study.release import read_release
from fedward_strategies.statistics.task import task_of

if TYPE_CHECKING:
    from fedward_strategies.nn.network import Network

_OR_WITHOUT = "or take 'lesion_model' out of the site file."


class LesionModel:
    """A release that tells which of a clip's frames show a lesion."""

    def __init__(self, named: NamedLesionModel, study: Study) -> None:
        try:
            self._release = read_release(Path(named.release))
        except InputError as error:
            raise InputError(
                f"The site file's lesion model: {error.cause}", error.remedy
            ) from error
        earlier = self._release.study
        _require_suited(earlier, study)
        self._lesions = _lesion_classes(named, earlier)
        self._at_least = named.at_least
        self.preprocessing = earlier.preprocessing
        facts = [self._release.manifest.digest(), self._lesions, named.at_least]
        self.digest = sha256(json.dumps(facts).encode())

    def judge(self, frames: Callable[[], Pixels]) -> Callable[[], Flags]:
        """The network runs when a study first asks, and so not in a check or an approval."""
        return cache(lambda: self.sees_lesion(frames()))

    def sees_lesion(self, frames: Pixels) -> Flags:
        """(frames,) For frames under the release's own preprocessing."""
        from fedward_client.training.features.batches import features_of

        release = self._release
        features = features_of(self._network, lambda n: frames[n : n + 1], len(frames), silent)
        logits = self._network.outputs(features, release.manifest.calibration.temperature).logits
        odds = self._network.task.log_odds_of_any(logits, self._lesions)
        return np.asarray(expit(odds) >= self._at_least)

    @cached_property
    def _network(self) -> "Network":
        from fedward_client.training.device import to_best_device
        from fedward_strategies.recipes import network_of

        network = network_of(self._release.study, self._release.weights)
        to_best_device(network)
        return network


def _require_suited(earlier: Study, study: Study) -> None:
    if earlier.modality != study.modality:
        raise InputError(
            f"The lesion model is for {earlier.modality}, and the study for {study.modality}.",
            f"Name a release of the study's modality, {_OR_WITHOUT}",
        )
    # The seed splits the patients. With the same one, the two models have the same held out.
    if earlier.seed != study.seed:
        raise InputError(
            f"The lesion model's study had the seed {earlier.seed}, and this one has {study.seed}. "
            "It may have learnt from this study's calibration and test patients.",
            f"Ask the coordinator for 'seed: {earlier.seed}', {_OR_WITHOUT}",
        )


def _lesion_classes(named: NamedLesionModel, earlier: Study) -> list[int]:
    known = [name.casefold() for name in earlier.classes]
    listed = ", ".join(map(repr, earlier.classes))
    for name in named.classes:
        if name.casefold() not in known:
            raise InputError(
                f"The lesion model has no class {name!r}.", f"Choose among its classes: {listed}."
            )
    lesions = sorted({known.index(name.casefold()) for name in named.classes})
    if len(lesions) == len(known) and task_of(earlier).exclusive:
        raise InputError(
            f"Every class of the lesion model ({listed}) is named as a lesion, so it would keep "
            "every frame.",
            f"Name a release with a class for normal tissue, {_OR_WITHOUT}",
        )
    return lesions

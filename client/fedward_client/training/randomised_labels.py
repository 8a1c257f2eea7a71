"""The labels that a site's sums rest on in one study."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy

from fedward_core.arrays import Flags, Floats
from fedward_core.files import write_atomic
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels
from fedward_strategies.statistics.noise import Noise
from fedward_strategies.statistics.randomised_response import randomised, suggested_logits
from fedward_strategies.statistics.task import task_of

if TYPE_CHECKING:
    from fedward_client.training.learner import Learner


class RandomisedLabels:
    """Draws each patient's labels once and stores them, since a second draw is a second view."""

    def __init__(self, noise: Callable[[], Noise], folder: Path) -> None:
        """`noise` is called only to draw, so that a study that has ended gets no new key."""
        self._noise, self._folder = noise, folder
        self._cases: dict[Split, Labels] = {}

    def cases(self, learner: "Learner", split: Split) -> Labels:
        """The first call draws them, under the learner's model."""
        if split not in self._cases:
            if not (path := self._folder / f"{split}.safetensors").exists():
                write_atomic(
                    path, safetensors.numpy.save(self._drawn(learner, split)), private=True
                )
            stored = safetensors.numpy.load(path.read_bytes())
            true = learner.true_cases(split)
            self._cases[split] = replace(true, truth=stored["truth"], control=stored["control"])
        return self._cases[split]

    def _drawn(self, learner: "Learner", split: Split) -> dict[str, Flags]:
        """Training patients who serve the split too keep the labels that they trained with."""
        true, trained, parts = learner.true_cases(split), learner.trained_rows(split), []
        if trained:
            parts.append(self.cases(learner, Split.TRAIN))
        if len(own := true.among(np.arange(trained, len(true)))):
            logits = self.suggestions(learner, split)
            parts.append(randomised(own, logits, task_of(learner.study), self._noise(), split))
        return {
            name: np.concatenate([getattr(each, name) for each in parts])
            for name in ("truth", "control")
        }

    def suggestions(self, learner: "Learner", split: Split) -> Floats:
        """The logits that labels are drawn from, for the examples that serve this split first.

        Training patients' labels are needed before there is a shared model.
        """
        true, trained = learner.true_cases(split), learner.trained_rows(split)
        if split is Split.TRAIN:
            return suggested_logits(learner.features(split), true, learner.study)
        outputs = learner.network.outputs(learner.features(split)[trained:], learner.temperature)
        return outputs.logits + task_of(learner.study).log_priors(true)

"""One round at one site: its labels, and the shared model's guesses at its other images."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fedward_core.arrays import Floats, Integers
from fedward_core.study.config import Study
from fedward_core.study.splits import Split
from fedward_core.training.data import Sample
from fedward_core.training.site import LocalSite, TrainingJob
from fedward_strategies.nn.augment import augmentation_of, augmented_batch
from fedward_strategies.recipes.manet.enhance import strongly_augmented
from fedward_strategies.recipes.manet.options import Options
from fedward_strategies.recipes.manet.targets import Targets
from fedward_strategies.statistics.histograms import even_rows
from fedward_strategies.statistics.task import task_of

ONE_CLASS_RATE = 0.1
"""For a site that knows one class only. At Adam's full step it would pull every answer to that."""


class Round:
    """It passes once over the unlabelled images, and at least once over the labelled ones.

    The guesses are made before the first step. A site's own copy, with few labels or none to hold
    it, would otherwise learn from its own fresh mistakes.
    """

    def __init__(self, site: LocalSite, study: Study, number: int) -> None:
        self._site, self._study, self._number = site, study, number
        self._options = Options.of(study)
        random = np.random.default_rng((study.seed, number, *b"draw"))
        cases, labelled, others = (
            site.cases(Split.TRAIN),
            site.samples(Split.TRAIN),
            site.unlabelled(),
        )
        rows = even_rows(cases.patients, random)
        self._labels = Targets.labelled(cases.truth[rows], task_of(study))
        self._labelled = [labelled[row] for row in rows]
        whose = np.unique([each.patient for each in others], return_inverse=True)[1]
        self._unlabelled = [others[row] for row in even_rows(whose, random)]
        self._network = site.loaded_network()
        self._device = next(self._network.parameters()).device
        weak = augmentation_of(study)
        self._weak = replace(weak, mirror=weak.mirror and study.modality.traits.augmentation.mirror)
        self._rows = max(
            len(self._labelled), math.ceil(len(self._unlabelled) / self._options.unlabelled_ratio)
        )
        self.guesses = Targets.guessed(self._weak_logits(), self._options.threshold, task_of(study))
        self._sure = np.flatnonzero(self.guesses.sure.any(axis=1))
        # A labelled site is in every sum, where a change of zero would hide nobody else's.
        if not (self._labels.teach or self.guesses.teach):
            self._labels = replace(self._labels, is_smoothed=True)

    def job(self) -> TrainingJob:
        config = self._study.optimiser_in(self._number)
        if not self._labelled and config.optimiser != "sgd":
            # Adam's steps are full size however small the loss, even on a single sure guess.
            config = replace(config, rate=config.rate * float(self.guesses.sure.mean()))
        elif self._labels.is_smoothed and config.optimiser != "sgd":
            config = replace(config, rate=config.rate * ONE_CLASS_RATE)
        return TrainingJob(self._rows, self.loss, config)

    def loss(self, rows: Integers, random: np.random.Generator) -> Tensor:
        labelled = rows
        if (have := len(self._labelled)) < self._rows:
            labelled = random.permutation(have)[: len(rows)]
        # An unsure image's loss is zero, so it counts in the mean without being run.
        guessed = self._sure[np.isin(self._sure % self._rows, rows)]
        if not len(labelled) + len(guessed):
            return sum((0 * each.sum() for each in self._network.parameters()), torch.zeros(()))
        samples = [self._labelled[n] for n in labelled] + [self._unlabelled[n] for n in guessed]
        logits = self._logits(samples, random, strong_from=len(labelled))
        # A handful of unlabelled images must not weigh as much as all the labelled ones.
        among = len(rows) * max(len(self._unlabelled) / self._rows, 1)
        on_labels = self._labels.summed_loss(logits[: len(labelled)], labelled)
        on_guesses = self.guesses.summed_loss(logits[len(labelled) :], guessed)
        return (
            self._options.labelled_weight * on_labels / max(len(labelled), 1)
            + self._options.unlabelled_weight * on_guesses / among
        )

    @torch.no_grad()
    def _weak_logits(self) -> Floats:
        logits = np.zeros((len(self._unlabelled), len(self._study.classes)))
        # The head starts at zero, so in the first round it is sure of nothing.
        if self._number == 1 or not self._options.unlabelled_weight:
            return logits
        # Seeded, so that a round done again after a restart comes out the same.
        random = np.random.default_rng((self._study.seed, self._number, *b"guess"))
        torch.manual_seed(int(random.integers(2**62)))
        self._network.eval()
        for start in range(0, len(logits), size := self._study.batch_size):
            self._site.progress("Guessing labels", start, len(logits))
            batch = self._unlabelled[start : start + size]
            logits[start : start + size] = self._logits(batch, random, len(batch)).cpu().numpy()
        return logits

    def _logits(
        self, samples: Sequence[Sample], random: np.random.Generator, strong_from: int
    ) -> Tensor:
        # Batch normalisation cannot learn from one image.
        clips = [each.frames() for each in samples] * (2 if len(samples) == 1 else 1)
        frames, counts = augmented_batch(clips, self._weak, random, self._device)
        if strong_from < len(samples):
            first = sum(counts[:strong_from])
            frames[first:] = strongly_augmented(frames[first:], self._options.strength)
        with self._site.precision():
            logits: Tensor = self._network(frames, counts)
        return logits[: len(samples)].float()

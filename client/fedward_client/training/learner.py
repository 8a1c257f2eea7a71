"""A site's examples and a network, as a recipe sees them."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedward_client.training.corrections import GradientCorrections
from fedward_client.training.cross_fitting import CrossFitting
from fedward_client.training.device import training_precision
from fedward_client.training.features.activations import ActivationCache
from fedward_client.training.features.batches import logits_of
from fedward_client.training.features.extractor import Extractor, PartHashes
from fedward_client.training.features.store import FeatureStore
from fedward_client.training.head_trainer import train_head
from fedward_client.training.personalisation import Personalisation
from fedward_client.training.randomised_labels import RandomisedLabels
from fedward_client.training.strategy_state import FOLDER, StrategyState
from fedward_client.training.trainer import epochs_and_steps, train_round
from fedward_core.arrays import Floats, Integers, Pixels, in_chunks
from fedward_core.progress import Progress
from fedward_core.study.config import Study
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels, Outputs, Sample, SplitData
from fedward_core.training.site import Loss, Objective, TrainingJob, Update
from fedward_core.training.weights import Role, Weights, weights_digest
from fedward_strategies.driver import GlobalWeights, StudyState
from fedward_strategies.nn.augment import as_batch, augmentation_of, augmented_batch
from fedward_strategies.nn.network import Network
from fedward_strategies.recipes.base.network import Network as AttendingNetwork
from fedward_strategies.stages.train import TrainStage
from fedward_strategies.statistics.histograms import even_rows
from fedward_strategies.statistics.personal_head import (
    ScoredExamples,
    choose_cross_fitted_head,
    choose_head,
    out_of_fold_logits,
)
from fedward_strategies.strategy import strategy_of


class Learner:
    """A site's examples and one network: the `LocalSite` that a recipe works with.

    `folder` keeps the strategy's memory and the personalisation, and `store` the features.
    Without `randomised`, its sums rest on the true labels.
    """

    def __init__(
        self,
        study: Study,
        network: Network,
        split_data: SplitData,
        folder: Path,
        progress: Progress,
        store: FeatureStore | None = None,
        randomised: RandomisedLabels | None = None,
    ) -> None:
        self.study = study
        self.network = network
        self.progress = progress
        self.randomised = randomised
        self._split_data = split_data
        self._folder = folder
        self._memory = StrategyState(folder / FOLDER)
        self._model: GlobalWeights | None = None
        self._loaded: str | None = None
        """The hash of the weights that the network holds, if it is known."""
        labelled = {each.key for samples in split_data.samples.values() for each in samples}
        self._extractor = Extractor(network, store, len(labelled) + len(split_data.unlabelled))
        self._state: StudyState | None = None
        self._cross_fitting = CrossFitting(self)
        self._out_of_fold: Floats | None = None
        self._features: dict[tuple[str, Split | None], NDArray[np.float32]] = {}
        self._activations: dict[str, ActivationCache | None] = {}
        self._frozen_names = PartHashes(lambda weights: [network.frozen_among(weights)])

    def use(self, model: GlobalWeights) -> None:
        self._model = model

    def follow(self, state: StudyState) -> None:
        """Take the study's model, and the descents that made its heads."""
        self._model, self._state = state.model, state

    def take_setting(self, study: Study, name: str) -> None:
        """Train as one setting of a sweep, whose strategy has a memory of its own."""
        self.study, self._memory = study, StrategyState(self._folder / FOLDER / name)

    @property
    def model(self) -> GlobalWeights:
        assert self._model is not None, "a request comes first"
        return self._model

    @property
    def weights(self) -> Weights:
        return self.model.weights

    @property
    def temperature(self) -> float:
        return self._state.temperature if self._state else 1.0

    def cases(self, split: Split) -> Labels:
        true = self.true_cases(split)
        return self.randomised.cases(self, split) if self.randomised and len(true) else true

    def true_cases(self, split: Split) -> Labels:
        """For what stays at the site."""
        return self._split_data.cases[split]

    def patient_count(self, split: Split) -> int:
        return self.true_cases(split).patient_count

    def trained_rows(self, split: Split) -> int:
        """How many of the split's first rows also trained the head, and so must be left out."""
        overlaps = self.study.is_cross_fitted and split in (Split.VALIDATION, Split.CALIBRATION)
        return len(self.true_cases(Split.TRAIN)) * overlaps

    def samples(self, split: Split) -> Sequence[Sample]:
        return self._split_data.samples[split]

    def unlabelled(self) -> Sequence[Sample]:
        return self._split_data.unlabelled

    def loaded_network(self) -> Network:
        self._load(self.model)
        return self.network

    def precision(self) -> AbstractContextManager[None]:
        return training_precision(self.network.device)

    def outputs(self, split: Split, temperature: float = 1.0) -> Outputs:
        return self._outputs(split, temperature, is_summed=True)

    def local_outputs(self, split: Split, temperature: float) -> Outputs:
        """Like `outputs`, for what stays at the site and so may rest on all its patients."""
        return self._outputs(split, temperature, is_summed=False)

    def features(self, split: Split) -> NDArray[np.float32]:
        return self._features_under(self.model, split)

    def training_features(self) -> NDArray[np.float32]:
        labelled = self.features(Split.TRAIN)
        if not (others := self.unlabelled()):
            return labelled
        if (key := (self._extractor.feature_names.of(self.model), None)) not in self._features:
            joined = self._extractor.allocated(len(labelled) + len(others), labelled.shape[1])
            self._features[key] = np.concatenate([labelled, self.features_for(others)], out=joined)
        return self._features[key]

    def training_patients(self) -> Integers:
        if not (others := self.unlabelled()):
            return self.true_cases(Split.TRAIN).patients
        names = [each.patient for each in (*self.samples(Split.TRAIN), *others)]
        return np.unique(names, return_inverse=True)[1]

    def starting_logits(self) -> Floats:
        assert self._state and self._state.start, "only a study with `start_from` asks"
        features = self._features_under(self._state.start.model, Split.TEST)
        return self.network.outputs(features, self._state.start.temperature).logits

    @torch.no_grad()
    def validation_logits(self) -> Floats:
        network, samples = self.loaded_network(), self.samples(Split.VALIDATION)
        if self.study.is_frozen:
            logits: Tensor = network.head(self._top(self.model, Split.VALIDATION))
            return logits.cpu().double().numpy()
        if samples and (kept := self._kept_activations()):
            return kept.validation_logits(self.progress)
        with self.precision():
            rows = logits_of(network, lambda n: samples[n].frames(), len(samples), self.progress)
        return rows.astype(np.float64)

    def head_inputs(self, split: Split) -> NDArray[np.float32]:
        return self.standardised(self.features(split))

    def standardised(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        head = self.loaded_network().head
        features = features[:, : head.in_features]
        inputs = self._extractor.allocated(*features.shape)
        for into, rows in zip(in_chunks(inputs), in_chunks(features), strict=True):
            into[:] = head.standardised(head.weight.new_tensor(rows)).cpu().numpy()
        return inputs

    def own_logits(self, split: Split, temperature: float) -> Floats:
        own = self.personalisation()
        seen = self._seen(own, split)
        logits = own.logits(seen.logits, seen.features)
        if own.head and (trained := self.trained_rows(split)):
            shared, blend = seen.logits[:trained], own.head.blend
            if self._out_of_fold is None:
                left_out = replace(self._seen(own, Split.TRAIN), logits=shared)
                self._out_of_fold, _ = out_of_fold_logits(left_out, self.study)
            logits[:trained] = (1 - blend) * shared + blend * self._out_of_fold
        return logits / temperature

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
            if trained := self.trained_rows(Split.VALIDATION):
                left_out = replace(training, logits=validation.logits[:trained])
                head = choose_cross_fitted_head(left_out, self.study)
            else:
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
        truth = self.cases(Split.TRAIN).truth
        model = self.model if start is None else GlobalWeights.of(start)
        self._load(model)
        targets = torch.from_numpy(truth).float().to(network.device)
        corrections, seed = GradientCorrections(network, pull, push), (study.seed, round_number)
        try:
            if study.is_frozen and not objective.job:
                rows = even_rows(self.true_cases(Split.TRAIN).patients, np.random.default_rng(seed))
                inputs, head = self._top(model, Split.TRAIN)[rows], network.head
                loss = train_head(
                    head, inputs, targets[rows], objective, study, round_number, corrections
                )
            else:
                job = objective.job or self._job(objective.loss, targets, round_number)
                loss = train_round(
                    network, _by_patient(job, seed), seed, corrections, self.progress
                )
        finally:
            self._loaded = None
        trained = network.read_summed_weights(TrainStage.name)
        return Update(trained - model.weights[: len(trained)], loss)

    def train_part(self, stage: str, job: TrainingJob, round_number: int) -> Update:
        network = self.loaded_network()
        before = network.read_summed_weights(stage)
        seed = (self.study.seed, round_number, *stage.encode())
        try:
            self._train_only(stage)
            loss = train_round(
                network,
                _by_patient(job, seed),
                seed,
                GradientCorrections(network, 0, None),
                self.progress,
            )
        finally:
            self._loaded = None
            self._train_only(TrainStage.name)
        return Update(network.read_summed_weights(stage) - before, loss)

    def training_logits(self, rows: Integers, random: np.random.Generator) -> Tensor:
        """For these training examples, each varied at random."""
        clips = [self.samples(Split.TRAIN)[row].frames() for row in rows]
        batch = augmented_batch(clips, augmentation_of(self.study), random, self.network.device)
        with self.precision():
            logits: Tensor = self.network(*batch)
        return logits

    def features_for(self, samples: Sequence[Sample]) -> NDArray[np.float32]:
        self._load(self.model)
        return self._extractor.features(self.model, samples, self.progress)

    @torch.no_grad()
    def finder_inputs(self, sample: Sample, pixels: Pixels) -> tuple[Tensor, Tensor]:
        network = self.loaded_network().eval()
        finder = network.finder
        assert finder, "only a study with `find_lesions` asks"

        def inputs(frames: Tensor) -> tuple[Tensor, Tensor]:
            return finder.inputs(network.finder_tokens(frames), frames)

        is_whole = np.array_equal(sample.frames(), pixels)
        if is_whole and (kept := self._extractor.kept_layers(self.model)):
            return kept.read([sample], inputs)[0]
        with self.precision():
            return inputs(as_batch([pixels], network.device)[0])

    def remember(self, round_number: int, arrays: Mapping[str, Weights]) -> None:
        self._memory.remember(round_number, arrays)

    def recall(self, before_round: int) -> Mapping[str, Weights] | None:
        return self._memory.recall(before_round)

    def _job(self, loss: Loss, targets: Tensor, round_number: int) -> TrainingJob:
        config, kept = self.study.optimiser_in(round_number), self._kept_activations()
        patients = self.true_cases(Split.TRAIN).patients
        epochs, steps = epochs_and_steps(len(even_rows(patients, np.random.default_rng(0))), config)
        steps_so_far = count((round_number - 1) * epochs * steps)

        def batch_loss(rows: Integers, random: np.random.Generator) -> Tensor:
            if kept:
                logits = kept.training_logits(rows, next(steps_so_far) // steps, self.progress)
            else:
                logits = self.training_logits(rows, random)
            return loss(logits.float(), targets[rows])

        return TrainingJob(len(targets), batch_loss, config, patients)

    def _kept_activations(self) -> ActivationCache | None:
        if (frozen := self._frozen_names.of(self.model)) not in self._activations:
            self._activations = {
                frozen: ActivationCache.where_possible(self.network, self._split_data)
            }
        return self._activations[frozen]

    def _seen(self, own: Personalisation, split: Split) -> ScoredExamples:
        if (weights := own.own_weights(self.weights)) is None:
            logits = self.local_outputs(split, 1.0).logits
            return ScoredExamples(self.cases(split), self.features(split), logits)
        features = self._features_under(GlobalWeights.of(weights), split)
        return ScoredExamples(
            self.cases(split), features, self.network.outputs(features, 1.0).logits
        )

    def _outputs(self, split: Split, temperature: float, *, is_summed: bool) -> Outputs:
        features = self.features(split)
        if not (trained := self.trained_rows(split)):
            return self.network.outputs(features, temperature)
        assert self._state is not None, "the head is trained before anyone calibrates"
        shift = self._cross_fitting.shift(self._state, alone=is_summed and bool(self.study.epsilon))
        shift = np.pad(shift, ((0, len(features) - trained), (0, 0)))
        return self.network.head_outputs(features, temperature, shift)

    def _train_only(self, stage: str) -> None:
        roles = {each.name: each.role for each in self.network.layout.of_stage(stage).tensors}
        for name, parameter in self.network.named_parameters():
            parameter.requires_grad_(roles[name] == Role.TRAINED)

    def _top(self, model: GlobalWeights, split: Split) -> Tensor:
        features = self._features_under(model, split)[:, : self.network.head.in_features]
        return torch.from_numpy(features).to(self.network.device)

    def _features_under(self, model: GlobalWeights, split: Split) -> NDArray[np.float32]:
        self._load(model)
        # With a frozen backbone, one pass serves every round, and the calibration too.
        if len(self.true_cases(split)) == self.trained_rows(split) > 0:
            split = Split.TRAIN
        key = (self._extractor.feature_names.of(model), split)
        if key not in self._features:
            self._features[key] = self._extracted(model, split)
        return self._features[key]

    def _extracted(self, model: GlobalWeights, split: Split) -> NDArray[np.float32]:
        """In attention, a training patient's first head is one that never saw their fold."""
        samples, network, state = self.samples(split), self.network, self._state
        extracted = partial(self._extractor.features, model, progress=self.progress)
        trained = len(samples) if split is Split.TRAIN else self.trained_rows(split)
        if not (trained and state and (folds := list(self._cross_fitting.evidence_by_fold(state)))):
            return extracted(samples)
        assert isinstance(network, AttendingNetwork)
        features = self._extractor.allocated(len(samples), network.feature_width)
        features[trained:] = extracted(samples[trained:])
        for rows, evidence in folds:
            with network.attending_to(evidence):
                features[rows] = extracted(
                    [samples[row] for row in rows.tolist()], variant=weights_digest(evidence)
                )
        return features

    def _load(self, model: GlobalWeights) -> None:
        if self._loaded != model.digest:
            self.network.write_weights(model.weights)
            self._loaded = model.digest


def _by_patient(job: TrainingJob, seed: Sequence[int]) -> TrainingJob:
    if job.patients is None:
        return job
    rows = even_rows(job.patients, np.random.default_rng(seed))
    return TrainingJob(len(rows), lambda batch, random: job.loss(rows[batch], random), job.config)

"""Each task at a site: its loss, and its exact contribution to each sum."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedward_core.arrays import Floats, Integers
from fedward_core.progress import Progress
from fedward_core.protocol.messages import Request
from fedward_core.study.splits import Split
from fedward_core.training.data import Sample
from fedward_core.training.site import LocalSite, TrainingJob
from fedward_strategies.driver import Stage, StudyState
from fedward_strategies.nn.augment import as_batch, augment, augmentation_of, augmented_batch
from fedward_strategies.nn.network import Network
from fedward_strategies.recipes.base.plan import Plan
from fedward_strategies.recipes.base.site import SiteRecipe
from fedward_strategies.stages.train import LOSS_CLIP, train_contribution
from fedward_strategies.statistics.baselines import unfamiliar_among
from fedward_strategies.statistics.descent import LocalProblem
from fedward_strategies.statistics.histograms import patient_weights
from fedward_strategies.statistics.noise import Contribution
from fedward_strategies.tasks import scoring
from fedward_strategies.tasks.closing import TaskCalibrateStage, TaskEvaluateStage
from fedward_strategies.tasks.numbers import ScoredNumbers
from fedward_strategies.tasks.scored import Scored
from fedward_strategies.tasks.target import (
    CorrectStage,
    MagnitudeStage,
    NumberHeadStage,
    TargetStage,
)

FALSE_OUTLINE_WEIGHT = 0.15


class TaskSite(SiteRecipe[Network], ABC):
    """Answers the stages that every task has."""

    def __init__(self, site: LocalSite, plan: Plan, stages: Sequence[Stage]) -> None:
        super().__init__(site, plan, stages)
        self._scored: dict[tuple[str, Split], Scored] = {}

    @staticmethod
    @abstractmethod
    def score(
        network: Network,
        samples: Sequence[Sample],
        logits: Callable[[], Floats],
        progress: Progress,
    ) -> Scored:
        """`logits` gives the samples' `Outputs.logits`, for a task that reads them."""

    @abstractmethod
    def learnt_from(self) -> Sequence[Sample]:
        """The training samples that the network learns from."""

    @abstractmethod
    def batch_loss(self, samples: Sequence[Sample], random: np.random.Generator) -> Tensor: ...

    @abstractmethod
    def validation_loss(self) -> float:
        """Summed over patients, each of whom adds at most LOSS_CLIP."""

    def scored(self, split: Split, model: str) -> Scored:
        """Under the current model, whose hash is `model`."""
        if (model, split) not in self._scored:
            site = self.site
            self._scored[model, split] = self.score(
                self.network(),
                site.samples(split),
                lambda: site.outputs(split).logits,
                site.progress,
            ).labelled
        return self._scored[model, split]

    def contribution(self, request: Request, state: StudyState) -> Contribution | None:
        site, stage = self.site, self.stages.get(request.step.stage)
        if not isinstance(stage, TaskCalibrateStage | TaskEvaluateStage):
            return super().contribution(request, state)
        split = Split.CALIBRATION if isinstance(stage, TaskCalibrateStage) else Split.TEST
        if not len(labels := site.cases(split)):
            return None
        scored, outputs = self.scored(split, state.model.digest), site.outputs(split)
        if isinstance(stage, TaskCalibrateStage):
            return stage.contribution_of(state, scored, outputs, labels.patients)
        assert state.calibration is not None, "the calibration round comes first"
        unfamiliar = unfamiliar_among(outputs, state.calibration)
        return stage.contribution(state.calibration, scored, unfamiliar)

    def training_contribution(
        self, request: Request, job: TrainingJob | None = None, patients: float | None = None
    ) -> Contribution | None:
        samples = self.learnt_from()
        names, whose = np.unique([each.patient for each in samples], return_inverse=True)

        def loss(rows: Integers, random: np.random.Generator) -> Tensor:
            return self.batch_loss([samples[row] for row in rows], random)

        job = TrainingJob(len(samples), loss, self.study.optimiser_in(request.step.round), whose)
        known = self.study, self.layout, self.privacy, self.loss()
        return train_contribution(self.site, request, *known, job, len(names), self.validation_loss)


class SegmentationSite(TaskSite):
    """Learns outlines from the samples that have a mask."""

    @staticmethod
    def score(
        network: Network,
        samples: Sequence[Sample],
        logits: Callable[[], Floats],
        progress: Progress,
    ) -> Scored:
        return scoring.scored_outlines(network, samples, progress)

    def learnt_from(self) -> Sequence[Sample]:
        return [each for each in self.site.samples(Split.TRAIN) if each.mask]

    def batch_loss(self, samples: Sequence[Sample], random: np.random.Generator) -> Tensor:
        network = self.network()
        shown = [each.mask() for each in samples if each.mask]
        frames, _ = as_batch([frame[None] for frame, _ in shown], network.device)
        labels = torch.from_numpy(np.stack([truth for _, truth in shown])).to(network.device)
        numbers = torch.arange(1, network.head.out_features + 1, device=network.device)
        shares = (labels[:, None] == numbers[:, None, None]).float()
        moved = augment(frames, augmentation_of(self.study), shares)
        with self.site.precision():
            logits = network(moved[:, :3].contiguous(memory_format=torch.channels_last))
        return outline_loss(logits, moved[:, 3:])

    def validation_loss(self) -> float:
        samples = self.site.samples(Split.VALIDATION)
        scored = scoring.scored_outlines(self.network(), samples, self.site.progress)
        wrong = np.where(scored.present, 1 - scored.dice, scored.drawn).mean(axis=1)
        return float(patient_weights(scored.patients) @ wrong)


def outline_loss(logits: Tensor, shares: Tensor) -> Tensor:
    """Cross-entropy, and each shown structure's soft Dice, so that a small one counts in full.

    Neither minds a small false outline, so an absent structure's highest logit has a loss too.
    """
    probabilities, sizes = logits.sigmoid(), shares.sum((2, 3))
    dice = 2 * (probabilities * shares).sum((2, 3)) / (probabilities.sum((2, 3)) + sizes + 1e-6)
    false = FALSE_OUTLINE_WEIGHT * functional.softplus(logits.amax((2, 3)))
    by_structure = torch.where(sizes > 0, 1 - dice, false).mean()
    return functional.binary_cross_entropy_with_logits(logits, shares) + by_structure


class EjectionSite(SegmentationSite):
    """Learns the ventricle's outline, and is calibrated on the fraction that it gives."""

    @staticmethod
    def score(
        network: Network,
        samples: Sequence[Sample],
        logits: Callable[[], Floats],
        progress: Progress,
    ) -> ScoredNumbers:
        files = scoring.contractions(network, samples, progress)
        return scoring.scored_numbers(network, samples, files, scoring.corrected_fraction)

    def group(self, name: str) -> Sequence[Sample]:
        return self.learnt_from()

    def contribution(self, request: Request, state: StudyState) -> Contribution | None:
        if not isinstance(stage := self.stages.get(request.step.stage), CorrectStage):
            return super().contribution(request, state)
        uncorrected = self.scored(Split.TRAIN, state.model.digest)
        assert isinstance(uncorrected, ScoredNumbers)
        return stage.contribution(uncorrected)


class RegressionSite(TaskSite):
    """Learns the number from whole images."""

    @staticmethod
    def score(
        network: Network,
        samples: Sequence[Sample],
        logits: Callable[[], Floats],
        progress: Progress,
    ) -> ScoredNumbers:
        return scoring.scored_numbers(
            network, samples, logits()[:, 0].tolist(), scoring.mean_number
        )

    def learnt_from(self) -> Sequence[Sample]:
        return self.site.samples(Split.TRAIN)

    def batch_loss(self, samples: Sequence[Sample], random: np.random.Generator) -> Tensor:
        network, clips = self.network(), [each.frames() for each in samples]
        batch = augmented_batch(clips, augmentation_of(self.study), random, network.device)
        with self.site.precision():
            values = network(*batch)[:, 0].float()
        return functional.huber_loss(values, values.new_tensor(self._standardised(samples)))

    def validation_loss(self) -> float:
        targets = self._standardised(self.site.samples(Split.VALIDATION))
        errors = self.site.validation_logits()[:, 0] - targets
        return _summed_loss(errors, self.site.cases(Split.VALIDATION).patients)

    def contribution(self, request: Request, state: StudyState) -> Contribution | None:
        stage, samples = self.stages.get(request.step.stage), self.learnt_from()
        patients = self.site.cases(Split.TRAIN).patients
        match stage:
            case MagnitudeStage():
                return stage.contribution(np.array([e.number for e in samples], float), patients)
            case TargetStage():
                numbers = self._standardised(samples).astype(np.float32)
                return stage.contribution(state, numbers[:, None], patients)
            case NumberHeadStage():
                return self._descend_to_numbers(stage, state, patients) if samples else None
        return super().contribution(request, state)

    def _descend_to_numbers(
        self, stage: NumberHeadStage, state: StudyState, patients: Integers
    ) -> Contribution:
        if self._problem is None:
            self._targets = targets = self._standardised(self.learnt_from())[:, None]
            inputs = stage.scaled(self.site.head_inputs(Split.TRAIN))
            self._problem = LocalProblem(inputs, patients, lambda v: v - targets, stage.clip, True)
        errors = self._problem.logits(stage.descent(state).point) - self._targets
        return stage.contribution(state, self._problem, _summed_loss(errors[:, 0], patients))

    def _standardised(self, samples: Sequence[Sample]) -> Floats:
        scale = scoring.scale_of(self.network())
        numbers: Floats = np.array([each.number for each in samples], float)
        return (numbers - scale.centre) / scale.spread


def _summed_loss(errors: Floats, patients: Integers) -> float:
    """Huber's, over patients."""
    size = np.abs(errors)
    losses = np.where(size < 1, size * size / 2, size - 0.5)
    return float(patient_weights(patients) @ np.minimum(losses, LOSS_CLIP))

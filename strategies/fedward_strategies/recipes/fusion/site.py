"""The fusion recipe at a site: a training job for each image set, and the SVM's sums."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from fedward_core.arrays import Integers
from fedward_core.protocol.messages import Request
from fedward_core.study.splits import Split
from fedward_core.training.site import LocalSite, TrainingJob
from fedward_core.training.weights import Role, Weights, weights_digest
from fedward_strategies.driver import Stage, StudyState
from fedward_strategies.nn.augment import as_batch, augmentation_of, augmented_batch
from fedward_strategies.recipes.base import site
from fedward_strategies.recipes.base.plan import Plan
from fedward_strategies.recipes.fusion import svm
from fedward_strategies.recipes.fusion.image_sets import ImageSets
from fedward_strategies.recipes.fusion.model import Network
from fedward_strategies.recipes.fusion.options import IMAGE_SETS, Options
from fedward_strategies.statistics.noise import Contribution

Kept = TypeVar("Kept")


class SiteRecipe(site.SiteRecipe[Network]):
    """Works out a site's vector for each stage of `fusion`."""

    def __init__(self, site: LocalSite, plan: Plan, stages: Sequence[Stage]) -> None:
        super().__init__(site, plan, stages)
        self._options = Options.of(plan.study)
        self._kept: tuple[object, Any] | None = None

    def contribution(self, request: Request, state: StudyState) -> Contribution | None:
        stage, site = self.stages.get(request.step.stage), self.site
        if request.step.stage in IMAGE_SETS:
            if not site.patient_count(Split.TRAIN):
                return None
            return self.part_contribution(request, self.job(request.step.stage, request.step.round))
        if isinstance(stage, svm.JoinedMomentsStage):
            return stage.contribution(state, self._features(), site.cases(Split.TRAIN).patients)
        if not isinstance(stage, svm.SvmStage):
            self._kept = None
            return super().contribution(request, state)
        if not len(labels := site.cases(Split.TRAIN)):
            return None
        problem = self._once(request.weights, lambda: stage.problem(self._svm_inputs(), labels))
        return stage.contribution(state, problem, stage.loss(state, problem, labels))

    def job(self, name: str, round_number: int) -> TrainingJob:
        site, study, network = self.site, self.study, self.network()
        base = site.weights[: self.layout.size() - self.layout.size(Role.FROZEN)]
        image_sets, frozen_features = self._once(weights_digest(base), self._image_sets)
        targets = torch.from_numpy(site.cases(Split.TRAIN).truth).float().to(network.device)
        loss, augmentation = self.loss(), augmentation_of(study)

        def batch_loss(rows: Integers, random: np.random.Generator) -> Tensor:
            if study.is_frozen:
                features = torch.cat([frozen_features(name, row) for row in rows])
            else:
                clips = [image_sets.pixels(name, row) for row in rows]
                batch = augmented_batch(clips, augmentation, random, network.device)
                with site.precision():
                    features = network.branch_features(name, *batch)
            return loss(network.branch_logits(name, features.float()), targets[rows])

        config = study.optimiser_in(round_number, self._options.further_rounds)
        return TrainingJob(len(targets), batch_loss, config, site.cases(Split.TRAIN).patients)

    def _image_sets(self) -> tuple[ImageSets, Callable[[str, int], Tensor]]:
        site, network = self.site, self.network()
        image_sets = ImageSets(network, site.samples(Split.TRAIN), site.progress, site.precision)

        @cache
        def frozen_features(name: str, row: int) -> Tensor:
            batch = as_batch([image_sets.pixels(name, row)], network.device)
            return network.branch_features(name, *batch)

        return image_sets, frozen_features

    def _svm_inputs(self) -> Weights:
        network = self.network()
        assert network.svm is not None, "only such a study has the stage"
        features = torch.from_numpy(self._features()).to(network.device)
        return network.svm.inputs(network.svm.standardised(features))[:, :-1].cpu().numpy().copy()

    def _once(self, key: object, make: Callable[[], Kept]) -> Kept:
        """What a stage's rounds share. It is large, so only the latest is kept."""
        if self._kept is None or self._kept[0] != key:
            self._kept = None
            self._kept = key, make()
        return cast(Kept, self._kept[1])

    def _features(self) -> Weights:
        return self.site.features(Split.TRAIN)[:, : self.network().joined_width]

"""The fusion recipe at a site: a lesson for each image set, and the SVM's sums."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from fedward_core.arrays import Floats, Integers
from fedward_core.protocol.messages import Request
from fedward_core.study.config import Study
from fedward_core.study.splits import Split
from fedward_core.training.site import LocalSite, TrainingJob
from fedward_core.training.weights import Layout, Role, Weights, weights_digest
from fedward_strategies.nn.augment import as_batch, augmentation_of, augmented_batch
from fedward_strategies.recipes.base import site
from fedward_strategies.recipes.fusion import svm
from fedward_strategies.recipes.fusion.image_sets import ImageSets
from fedward_strategies.recipes.fusion.model import Network
from fedward_strategies.recipes.fusion.options import IMAGE_SETS, Options
from fedward_strategies.secure_sum.fixed_point import Vector
from fedward_strategies.stages.train_part import part_vector

Kept = TypeVar("Kept")


class SiteRecipe(site.SiteRecipe[Network]):
    """Works out a site's vector for each stage of `fusion`."""

    def __init__(self, site: LocalSite, study: Study, layout: Layout, options: Options) -> None:
        super().__init__(site, study, layout, options)
        self._options = options
        self._kept: tuple[object, Any] | None = None

    def vector(self, request: Request) -> Vector | None:
        stage = request.step.stage
        if stage not in (*IMAGE_SETS, svm.MomentsStage.name, svm.SvmStage.name):
            self._kept = None
            return super().vector(request)
        if not (examples := len(self.site.cases(Split.TRAIN))):
            return None
        if stage in IMAGE_SETS:
            job = self.job(stage, request.step.round)
            return part_vector(self.site, request, self.layout, job, examples)
        if stage == svm.MomentsStage.name:
            return svm.moments_vector(self._features())
        return self._svm_vector(request)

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

        return TrainingJob(
            len(targets), batch_loss, study.optimiser_in(round_number, self._options.further_rounds)
        )

    def _image_sets(self) -> tuple[ImageSets, Callable[[str, int], Tensor]]:
        site, network = self.site, self.network()
        image_sets = ImageSets(network, site.samples(Split.TRAIN), site.progress, site.precision)

        @cache
        def frozen_features(name: str, row: int) -> Tensor:
            batch = as_batch([image_sets.pixels(name, row)], network.device)
            return network.branch_features(name, *batch)

        return image_sets, frozen_features

    def _svm_vector(self, request: Request) -> Vector:
        given, layout = svm.SvmInputs.model_validate(request.inputs), self.layout

        def inputs() -> Floats:
            machine = self.network().svm
            assert machine is not None, "only such a study has the stage"
            centred = self._features() - svm.numbers_in(given.centre, layout, svm.CENTRE)
            standardised = centred * svm.numbers_in(given.scale, layout, svm.SCALE)
            return machine.inputs(torch.from_numpy(standardised)).numpy()

        return svm.svm_vector(
            self._once((request.weights, given.centre, given.scale), inputs),
            self.site.cases(Split.TRAIN).truth,
            svm.numbers_in(given.coefficients, layout, svm.COEFFICIENTS),
            self._options.balanced,
        )

    def _once(self, key: object, make: Callable[[], Kept]) -> Kept:
        """What a stage's rounds share. It is large, so only the latest is kept."""
        if self._kept is None or self._kept[0] != key:
            self._kept = None
            self._kept = key, make()
        return cast(Kept, self._kept[1])

    def _features(self) -> Weights:
        return self.site.features(Split.TRAIN)[:, : self.network().joined_width]

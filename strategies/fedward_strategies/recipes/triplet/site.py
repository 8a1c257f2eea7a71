"""Pre-training at a site. Training on the labels is the standard recipe's."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fedward_core.arrays import Integers
from fedward_core.protocol.messages import Request
from fedward_core.study.config import OptimiserConfig
from fedward_core.training.data import Sample
from fedward_core.training.site import TrainingJob
from fedward_strategies.driver import StudyState
from fedward_strategies.recipes.base import site
from fedward_strategies.recipes.triplet.anchors import Clip, clips_of, usable
from fedward_strategies.recipes.triplet.frozen import FrozenClips
from fedward_strategies.recipes.triplet.losses import hard_triplet, info_nce
from fedward_strategies.recipes.triplet.model import Network
from fedward_strategies.recipes.triplet.options import Options
from fedward_strategies.recipes.triplet.views import Step, step_of
from fedward_strategies.recipes.triplet.weighing import CLIPS, PRETRAIN, WeighStage
from fedward_strategies.statistics.noise import Contribution

_FRAMES_AT_ONCE = 64


class SiteRecipe(site.SiteRecipe[Network]):
    """Works out a site's vector for each stage of `triplet`."""

    _frozen_clips: FrozenClips | None = None

    @cached_property
    def options(self) -> Options:
        return Options.of(self.study)

    @cached_property
    def clips(self) -> list[Clip]:
        return usable(clips_of(self.site, self.options))

    def group(self, name: str) -> Sequence[Sample]:
        return [clip.sample for clip in self.clips] if name == CLIPS else super().group(name)

    def contribution(self, request: Request, state: StudyState) -> Contribution | None:
        if request.step.stage != PRETRAIN:
            self._frozen_clips = None
            return super().contribution(request, state)
        if not isinstance(stage := self.stages.get(PRETRAIN), WeighStage):
            return self.part_contribution(request, self.job(request.step.round))
        if not self.clips:
            return None
        if self._frozen_clips is None:
            self._frozen_clips = FrozenClips(self.site, self.network(), self.clips)
        random = np.random.default_rng([self.study.seed, request.step.round])
        gradient, loss = self._frozen_clips.gradient(stage.descent(state).point[0, :-1], random)
        return stage.contribution_of(state, np.append(gradient, 0), loss, 0)

    def job(self, round_number: int) -> TrainingJob:
        """A row is a stretch of one clip, from which each pass draws an anchor afresh."""
        options, network = self.options, self.network()
        stretches = [
            (clip, stretch)
            for clip in self.clips
            for stretch in np.array_split(
                np.arange(len(clip.anchors)), min(len(clip.anchors), options.anchors_a_clip)
            )
        ]

        def loss(rows: Integers, random: np.random.Generator) -> Tensor:
            anchors = [(stretches[row][0], random.choice(stretches[row][1])) for row in rows]
            step = step_of(
                anchors, self.clips, options.negatives, self.study.modality, random, network.device
            )
            return self.step_loss(network, step)

        whose = np.unique([clip.sample.patient for clip, _ in stretches], return_inverse=True)[1]
        return TrainingJob(len(stretches), loss, self.config(round_number), whose)

    def config(self, round_number: int) -> OptimiserConfig:
        study, options = self.study, self.options
        done = (round_number - 1) / max(1, options.pretrain_rounds - 1)
        return OptimiserConfig(
            options.pretrain_rate * (3 + math.cos(math.pi * done)) / 4,
            options.anchors_a_step,
            study.local_epochs,
            study.optimiser,
            options.weight_decay,
        )

    def step_loss(self, network: Network, step: Step) -> Tensor:
        options = self.options

        def embed(frames: Tensor) -> Tensor:
            with self.site.precision():
                return network.embed(frames)

        network.backbone.train(network.pretraining_sets_statistics)
        if options.loss == "infonce":
            return info_nce(*step.split(embed(step.frames)), options.temperature)
        if network.pretraining_sets_statistics:
            return hard_triplet(*step.split(embed(step.frames)), options.margin)

        # Only the hardest few of the frames have a gradient. With fixed statistics a frame's
        # embedding depends on no other, so those few can be found first and then taken alone.
        with torch.no_grad():
            every = torch.cat([embed(frames) for frames in step.frames.split(_FRAMES_AT_ONCE)])
        loss = hard_triplet(*step.split(every.requires_grad_()), options.margin)
        (slopes,) = torch.autograd.grad(loss, every)
        hard = slopes.any(1)
        hard[0] = True  # A step needs a graph even where every margin is met.
        pull = (embed(step.frames[hard]) * slopes[hard]).sum()
        return loss.detach() + (pull - pull.detach())

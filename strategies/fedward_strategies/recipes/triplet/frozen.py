"""A site's clips under a frozen backbone, and its patients' gradients for the groups' weights."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedward_core.arrays import Floats
from fedward_core.training.site import SiteTrainer
from fedward_strategies.nn.augment import as_batch
from fedward_strategies.nn.network import Network
from fedward_strategies.recipes.triplet.anchors import Clip
from fedward_strategies.recipes.triplet.losses import hard_triplet, info_nce
from fedward_strategies.recipes.triplet.options import Options
from fedward_strategies.recipes.triplet.views import plain_positives
from fedward_strategies.stages.train import LOSS_CLIP

_FRAMES_AT_ONCE = 4


class FrozenClips:
    """Each frame passes through the backbone once, so positives are blends of features."""

    @torch.no_grad()
    def __init__(self, site: SiteTrainer, network: Network, clips: Sequence[Clip]) -> None:
        self._options = Options.of(network.study)
        self._by_patient = defaultdict[str, list[tuple[Clip, Tensor]]](list)
        for done, clip in enumerate(clips):
            site.progress("Reading clips", done, len(clips))
            frames, _ = as_batch([clip.footage.frames()], network.eval().device)
            with site.precision():
                parts = [network.features(e, [1] * len(e)) for e in frames.split(_FRAMES_AT_ONCE)]
            inputs = torch.cat(parts)[:, : network.head.in_features].float()
            standardised = network.head.standardised(inputs).cpu().bfloat16()
            self._by_patient[clip.sample.patient].append((clip, standardised))

    def gradient(self, logs: Floats, random: np.random.Generator) -> tuple[Floats, float]:
        """At these log weights: the sum of patients' gradients of length one, and of losses."""
        patients, gradient, total = list(self._by_patient.values()), np.zeros(len(logs)), 0.0
        for number, own in enumerate(patients):
            weights = torch.tensor(logs, dtype=torch.float32, requires_grad=True)
            views = torch.cat([self._anchors(*each, random) for each in own])
            steps = random.integers(1, len(patients), self._options.negatives)
            others = [patients[(number + step) % len(patients)] for step in steps]
            negatives = torch.stack([_any_frame(other, random) for other in others])
            loss = self._loss(_weighed(views, weights), _weighed(negatives, weights))
            (slope,) = torch.autograd.grad(loss, weights)
            gradient += functional.normalize(slope.nan_to_num(), dim=0).numpy()
            total += min(loss.nan_to_num().item(), LOSS_CLIP)
        return gradient, total

    def _anchors(self, clip: Clip, features: Tensor, random: np.random.Generator) -> Tensor:
        return features[random.permutation(clip.anchors)[: self._options.anchors_a_clip]]

    def _loss(self, views: Tensor, negatives: Tensor) -> Tensor:
        parts = (views[:, 0], plain_positives(views), negatives.expand(len(views), -1, -1))
        anchors, positives, negatives = (functional.normalize(each, dim=-1) for each in parts)
        if self._options.loss == "infonce":
            return info_nce(anchors, positives, negatives, self._options.temperature)
        return hard_triplet(anchors, positives, negatives, self._options.margin)


def _any_frame(clips: Sequence[tuple[Clip, Tensor]], random: np.random.Generator) -> Tensor:
    clip, features = clips[int(random.integers(len(clips)))]
    return features[int(random.choice(clip.anchors[:, 0]))]


def _weighed(features: Tensor, logs: Tensor) -> Tensor:
    return features.float() * logs.exp().repeat_interleave(features.shape[-1] // len(logs))

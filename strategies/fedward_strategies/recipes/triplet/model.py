"""The standard network, with what each form of pre-training adds to it."""

from collections.abc import Collection, Iterator, Mapping
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn

from fedward_core.study.config import Study
from fedward_core.training.weights import Role, Weights
from fedward_strategies.nn import network as base
from fedward_strategies.nn.backbone import Backbone
from fedward_strategies.recipes.triplet.channels import three_channels
from fedward_strategies.recipes.triplet.options import Options
from fedward_strategies.recipes.triplet.weighing import GROUP_WEIGHTS, PRETRAIN


def network_for(study: Study, *, fetch_pretrained: bool = False) -> base.Network:
    return (WeighedNetwork if study.folds else Network)(study, fetch_pretrained=fetch_pretrained)


class WeighedNetwork(base.Network):
    """It computes what `standard` does, and records the weights that its head's spread holds."""

    group_weights: Tensor

    def __init__(self, study: Study, *, fetch_pretrained: bool = False) -> None:
        super().__init__(study, fetch_pretrained=fetch_pretrained)
        groups, rest = divmod(self.head.in_features, self._embedding.width)
        self.register_buffer(GROUP_WEIGHTS, torch.zeros(1 if rest else groups))

    @property
    def was_pretrained(self) -> bool:
        return bool(self.group_weights.any())

    def behind_features(self, weights: Weights) -> Weights:
        named = self.layout.split(weights)
        frozen = (each.name for each in self.layout.tensors if each.role == Role.FROZEN)
        return np.concatenate([named[name].ravel() for name in frozen if name != GROUP_WEIGHTS])


class Network(base.Network):
    """Its whole backbone pre-trains, under a projection that the head does not read."""

    def __init__(self, study: Study, *, fetch_pretrained: bool = False) -> None:
        super().__init__(study, fetch_pretrained=fetch_pretrained)
        options = Options.of(study)
        self._three_channels = options.three_channels
        self.projection = nn.Linear(self._backbone_width, options.embedding_width)
        self.projection.requires_grad_(False)
        nn.init.zeros_(self.projection.bias)
        self.pretraining_sets_statistics = study.pretrained is False
        """Pretrained weights keep their batch statistics, as they do in fine-tuning."""

    def make_backbone(self, fetch_pretrained: bool) -> Backbone:
        parts = super().make_backbone(fetch_pretrained)
        self._backbone_width = parts.width
        return parts

    @property
    def was_pretrained(self) -> bool:
        """The projection's bias starts at zero, and nothing else moves it."""
        return bool(self.projection.bias.any())

    def other_stages(self) -> Mapping[str, Collection[str]]:
        names = [name for name, _ in self.backbone.named_parameters("backbone")]
        if self.pretraining_sets_statistics:
            buffers = (name for name, _ in self.backbone.named_buffers("backbone"))
            names += [name for name in buffers if name.endswith(("running_mean", "running_var"))]
        return {PRETRAIN: [*names, "projection.weight", "projection.bias"]}

    def fresh_parameters(self) -> Iterator[nn.Parameter]:
        return chain(super().fresh_parameters(), self.projection.parameters())

    def run_backbone(self, frames: Tensor) -> Tensor:
        return super().run_backbone(three_channels(frames) if self._three_channels else frames)

    def embed(self, frames: Tensor) -> Tensor:
        """(frames, embedding_width), each of length 1."""
        return nn.functional.normalize(self.projection(self.run_backbone(frames)).float())

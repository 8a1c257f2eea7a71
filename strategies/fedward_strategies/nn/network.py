"""The standard recipe's network: a backbone, and a linear head with dropout."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from timm.models import VisionTransformer
from torch import Tensor, nn

from fedward_core.arrays import Floats
from fedward_core.study.config import Study
from fedward_core.training import weights as flat
from fedward_core.training.data import Outputs
from fedward_core.training.weights import Layout, Role, Weights
from fedward_strategies.nn.backbone import Backbone, backbone_of, is_pretrained
from fedward_strategies.nn.embedding import Embedding
from fedward_strategies.nn.finder import SUMMARIES, LesionFinder
from fedward_strategies.nn.head import DROPOUT, head_of
from fedward_strategies.nn.padding import ScanTokens
from fedward_strategies.nn.pooling import (
    as_positions,
    evened,
    located_layers,
    pool,
    pooled_layers,
    prefix_tokens,
)
from fedward_strategies.nn.task import tensor_task_of
from fedward_strategies.nn.vit import lighten
from fedward_strategies.statistics.task import task_of

Positions = dict[str, Tensor]
"""By a layer's name, (frames, positions, width)."""
EMBEDDING = "the embedding"

_HEAD_ROLES = {"head.centre": Role.RUNNING_MEAN, "head.spread": Role.RUNNING_VARIANCE}
_BUFFER_ROLES = {"running_mean": Role.RUNNING_MEAN, "running_var": Role.RUNNING_VARIANCE}
_NORMALISATIONS = (nn.modules.batchnorm._BatchNorm, nn.LayerNorm, nn.GroupNorm)


class Network(nn.Module):
    """The stage `train` fits `forward`, and so every parameter that requires a gradient.

    Another recipe's network is a subclass, and its `features` too begin with the head's input.
    """

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(self, study: Study, *, fetch_pretrained: bool = False) -> None:
        super().__init__()
        self.study = study
        self.task = task_of(study)
        self.tensor_task = tensor_task_of(study)
        parts = self.make_backbone(fetch_pretrained)
        parts.freeze(study.trainable)
        self.backbone = parts.module
        self.register_buffer("pixel_mean", torch.tensor(parts.pixel_mean).view(1, 3, 1, 1))
        self.register_buffer("pixel_std", torch.tensor(parts.pixel_std).view(1, 3, 1, 1))
        self._embedding = Embedding(parts, study)
        self._pooled = pooled_layers(parts, study)
        self._prefix = prefix_tokens(parts)
        width = len(study.pooling) * sum(layer.width for layer in self._pooled)
        self._located = located_layers(parts, study)
        self.finder = None
        if located := sum(layer.width for layer in self._located):
            self.finder, width = LesionFinder(located), width + SUMMARIES * located
        self.dropout = nn.Dropout(DROPOUT)
        self.head = head_of(study, width or parts.width)
        # Sites' scanners differ, so their batch statistics would pull a pretrained model apart.
        self.fixed_statistics = study.is_frozen or (
            is_pretrained(study) and study.strategy != "fedbn"
        )
        is_vit = type(self.backbone) is VisionTransformer
        self.skips_padding = is_vit and study.edition > 1 and bool(self._pooled or self._located)
        if isinstance(self.backbone, VisionTransformer) and not study.is_frozen:
            lighten(self.backbone, study.patches_kept, lambda: self.training)
        self._read_layers = sorted({each.name for each in (*self._pooled, *self._located)})
        self._known: tuple[Tensor, Positions] | None = None

    def make_backbone(self, fetch_pretrained: bool) -> Backbone:
        return backbone_of(self.study, fetch_pretrained)

    def other_stages(self) -> Mapping[str, Collection[str]]:
        """For each further stage that averages, the names of the tensors that it changes."""
        return {}

    def fresh_parameters(self) -> Iterator[nn.Parameter]:
        """Those that start from nothing, and so learn faster than a pretrained backbone."""
        return self.head.parameters()

    @property
    def device(self) -> torch.device:
        return self.head.weight.device

    @cached_property
    def layout(self) -> Layout:
        tensors = self._tensors()
        known = {tensor.name for tensor in tensors}
        other_stages = {
            stage: {name: _buffer_role(name) or Role.TRAINED for name in names if name in known}
            for stage, names in self.other_stages().items()
        }
        return Layout(
            tensors=tensors, embedding_width=self._embedding.width, other_stages=other_stages
        )

    def train(self, mode: bool = True) -> "Network":
        super().train(mode)
        if self.fixed_statistics:
            self.backbone.eval()
        return self

    def forward(self, frames: Tensor, counts: Sequence[int]) -> Tensor:
        """Logits in training, for examples of `counts[i]` consecutive frames each.

        `frames` is (sum(counts), 3, size, size), RGB from 0 to 1.
        """
        logits: Tensor = self.head(self.dropout(by_example(self.run_backbone(frames), counts)))
        return logits

    def features(self, frames: Tensor, counts: Sequence[int]) -> Tensor:
        """All that `outputs` needs, in one pass: the head's input, and then the embedding."""
        return by_example(torch.cat(self.summaries(*self._positions(frames), frames), 1), counts)

    def summaries(
        self, top: Tensor, positions: Mapping[str, Tensor], frames: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each frame's input to the standard head, and its embedding."""
        is_pooled = self._pooled or self.finder
        return self.summary(positions, frames) if is_pooled else top, positions[EMBEDDING][:, 0]

    def summary(self, positions: Mapping[str, Tensor], frames: Tensor) -> Tensor:
        """(frames, width) What `pooling` and the lesion finder make of the layers."""
        pooled = [
            pool(positions[each.name], self.study.pooling, self._prefix) for each in self._pooled
        ]
        if self.finder:
            pooled.append(self.finder(self._tokens(positions), frames))
        return torch.cat(pooled, dim=1)

    def finder_tokens(self, frames: Tensor) -> Tensor:
        """(frames, patches, width) What the lesion finder reads."""
        return self._tokens(self.positions(frames))

    def _tokens(self, positions: Mapping[str, Tensor]) -> Tensor:
        layers = [positions[each.name][:, self._prefix :] for each in self._located]
        return torch.cat(layers, dim=2)

    def _positions(self, frames: Tensor) -> tuple[Tensor, Positions]:
        """The backbone's output, and by name that of each layer that is read, and `EMBEDDING`."""
        if self._known and self._known[0] is frames:
            return frames.new_empty(0), self._known[1]
        positions: Positions = {}
        channels_last = getattr(self.backbone, "output_fmt", None) == "NHWC"

        def keep(name: str, module: nn.Module, inputs: object, output: Tensor) -> None:
            found = as_positions(output, channels_last)
            # A later layer may change its input in place.
            positions[name] = found if self._prefix else found.clone()

        with ExitStack() as hooks:
            for name in {*self._embedding.layers, *self._read_layers}:
                layer = self.backbone.get_submodule(name)
                hooks.enter_context(layer.register_forward_hook(partial(keep, name)))
            scan = None
            if self.skips_padding:
                scan = ScanTokens.of(cast(VisionTransformer, self.backbone), frames)
                hooks.enter_context(scan.alone())
            top = self.run_backbone(frames)
        for name, each in positions.items() if self._prefix and self.study.edition > 1 else ():
            positions[name] = scan.on_grid(evened(each)) if scan else evened(each)
        embedding = self._embedding.of(positions, scan.share() if scan else 1.0)
        return top, {name: positions[name] for name in self._read_layers} | {EMBEDDING: embedding}

    def positions(self, frames: Tensor) -> Positions:
        """All that the features of a network with `pooling` or a lesion finder are made from."""
        return self._positions(frames)[1]

    def layers(self, frames: Tensor) -> Tensor:
        """(layers, frames, tokens, width) Of each layer that is read."""
        positions = self.positions(frames)
        return torch.stack([evened(positions[name]) for name in self._read_layers])

    @contextmanager
    def knowing(self, frames: Tensor, positions: Positions) -> Iterator[None]:
        """Inside, these `positions` stand in for the backbone's pass over these `frames`."""
        before, self._known = self._known, (frames, positions)
        try:
            yield
        finally:
            self._known = before

    @property
    def feature_width(self) -> int:
        return self.head.in_features + self.layout.embedding_width

    def logits(self, features: Tensor) -> Tensor:
        """What `outputs` gives before the temperature, in a form that can be differentiated."""
        logits: Tensor = self.head(features[:, : self.head.in_features])
        return logits

    def behind_features(self, weights: Weights) -> Weights:
        """The part of `weights` that `features` depend on."""
        return self.frozen_among(weights) if self.study.is_frozen else weights

    def behind_layers(self, weights: Weights) -> list[Weights]:
        """The parts of `weights` that `positions` depend on."""
        named = self.layout.split(weights).items()
        return [each for name, each in named if name.startswith(("backbone", "pixel"))]

    def frozen_among(self, weights: Weights) -> Weights:
        return weights[len(weights) - self.layout.size(Role.FROZEN) :]

    def outputs(self, features: NDArray[np.float32], temperature: float) -> Outputs:
        return self.head_outputs(features, temperature)

    def head_outputs(
        self, features: NDArray[np.float32], temperature: float, shift: Floats | None = None
    ) -> Outputs:
        """The linear head's, with `shift` added to each example's logits."""
        top, embeddings = np.split(features, [self.head.in_features], axis=1)
        logits, uncertainty = self.head.logits_and_uncertainty(top, temperature, self.task, shift)
        return Outputs(logits, embeddings, uncertainty)

    def read_weights(self) -> Weights:
        return self._read(self.layout.tensors)

    def read_summed_weights(self, stage: str) -> Weights:
        return self._read(self.layout.of_stage(stage).summed())

    def write_weights(self, weights: Weights) -> None:
        state = self.state_dict()
        for name, values in self.layout.split(weights).items():
            state[name].copy_(torch.tensor(values))

    def _read(self, tensors: Sequence[flat.TensorSpec]) -> Weights:
        state = self.state_dict()
        pieces = [state[tensor.name].cpu().numpy().ravel() for tensor in tensors]
        return np.concatenate(pieces, dtype=np.float32)

    def run_backbone(self, frames: Tensor) -> Tensor:
        top: Tensor = self.backbone(self.scaled(frames))
        return top.float()

    def scaled(self, frames: Tensor) -> Tensor:
        """As the backbone takes them."""
        return (frames - self.pixel_mean) / self.pixel_std

    def _tensors(self) -> tuple[flat.TensorSpec, ...]:
        trained = {name for name, tensor in self.named_parameters() if tensor.requires_grad}
        trained_parts = {name.partition(".")[0] for name in trained}

        def role(name: str) -> Role:
            if name in trained:
                return Role.TRAINED
            part = name.partition(".")[0]
            is_fixed = part not in trained_parts or (part == "backbone" and self.fixed_statistics)
            return (
                _HEAD_ROLES.get(name) or (None if is_fixed else _buffer_role(name)) or Role.FROZEN
            )

        def normalises(name: str) -> bool:
            owner = self.get_submodule(name.rpartition(".")[0])
            return name in _HEAD_ROLES or isinstance(owner, _NORMALISATIONS)

        tensors = [
            flat.TensorSpec(
                name=name, shape=tuple(tensor.shape), role=role(name), normalises=normalises(name)
            )
            for name, tensor in self.state_dict().items()
            # This leaves out step counters, which would give away the size of a site.
            if tensor.is_floating_point()
        ]
        return tuple(sorted(tensors, key=lambda tensor: list(Role).index(tensor.role)))


def _buffer_role(name: str) -> Role | None:
    return _BUFFER_ROLES.get(name.rpartition(".")[2])


def by_example(per_frame: Tensor, counts: Sequence[int]) -> Tensor:
    if len(per_frame) == len(counts):
        return per_frame
    return torch.stack([clip.mean(0) for clip in per_frame.split(list(counts))])

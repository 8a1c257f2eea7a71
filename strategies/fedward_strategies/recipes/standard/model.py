"""The standard recipe's network, and how it turns features into outputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedward_core import weights as flat
from fedward_core.errors import InputError, did_you_mean
from fedward_core.local import Outputs
from fedward_core.study import Study
from fedward_core.weights import Layout, Role, Weights
from fedward_strategies.scores import probabilities

DROPOUT = 0.2
MC_PASSES = 30

_BUFFER_ROLES = {"running_mean": Role.RUNNING_MEAN, "running_var": Role.RUNNING_VARIANCE}
_NORMALISATIONS = (nn.modules.batchnorm._BatchNorm, nn.LayerNorm, nn.GroupNorm)


class Network(nn.Module):
    """Dropout sits after the backbone, so MC passes repeat only one small product."""

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(self, study: Study, *, fetch_pretrained: bool = False) -> None:
        super().__init__()
        self.multi_label = study.multi_label
        self.backbone = _backbone(study, fetch_pretrained)
        config = self.backbone.pretrained_cfg
        self.register_buffer("pixel_mean", torch.tensor(config["mean"]).view(1, 3, 1, 1))
        self.register_buffer("pixel_std", torch.tensor(config["std"]).view(1, 3, 1, 1))
        self.dropout = nn.Dropout(DROPOUT)
        self.head = nn.Linear(self.backbone.head_hidden_size, len(study.classes))
        # A random head would push noise into good pretrained features in the first steps.
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        _freeze(self.backbone, study.trainable)
        # Sites' scanners differ, so their batch statistics would pull the model apart.
        self.fixed_statistics = study.pretrained is not False and study.strategy != "fedbn"
        self._middle, embedding_width = _middle_layer(self.backbone)
        self.layout = Layout(tensors=self._tensors(), embedding_width=embedding_width)

    def train(self, mode: bool = True) -> "Network":
        super().train(mode)
        if self.fixed_statistics:
            self.backbone.eval()
        return self

    def forward(self, frames: Tensor, counts: Sequence[int]) -> Tensor:
        """Logits, for examples of `counts[i]` consecutive frames each.

        `frames` is (sum(counts), 3, size, size), RGB from 0 to 1.
        """
        logits: Tensor = self.head(self.dropout(_by_example(self._run_backbone(frames), counts)))
        return logits

    def features(self, frames: Tensor, counts: Sequence[int]) -> Tensor:
        """All that `outputs` needs, in one pass: the head's input, and then the embedding.

        The embedding is taken halfway up the backbone. Training teaches the top to ignore all but
        the diagnosis, so that there a fundus photograph can look like any breast ultrasound.
        """
        middle: list[Tensor] = []
        channels_last = getattr(self.backbone, "output_fmt", None) == "NHWC"

        def keep(module: nn.Module, inputs: object, output: Tensor) -> None:
            if output.ndim == 4 and not channels_last:
                output = output.permute(0, 2, 3, 1)
            middle.append(output.reshape(len(output), -1, output.shape[-1]).float().mean(1))

        with self.backbone.get_submodule(self._middle).register_forward_hook(keep):
            top = self._run_backbone(frames)
        return _by_example(torch.cat([top, *middle], dim=1), counts)

    @property
    def feature_width(self) -> int:
        return self.head.in_features + self.layout.embedding_width

    def outputs(self, features: NDArray[np.float32], temperature: float) -> Outputs:
        weight = self.head.weight.detach().cpu().double().numpy().T / temperature
        bias = self.head.bias.detach().cpu().double().numpy() / temperature
        top, embeddings = features[:, : len(weight)].astype(np.float64), features[:, len(weight) :]
        # Every example meets the same masks, so its result depends on nothing beside it.
        # RandomState, unlike Generator, promises the same stream in every NumPy version.
        kept = np.random.RandomState(0).random_sample((MC_PASSES, len(weight), 1)) >= DROPOUT
        passes = top @ (kept * weight / (1 - DROPOUT)) + bias
        variance = probabilities(passes, self.multi_label).var(axis=0)
        return Outputs(top @ weight + bias, embeddings, variance.mean(axis=1))

    def read_weights(self) -> Weights:
        state = self.state_dict()
        return self.layout.join({t.name: state[t.name].cpu().numpy() for t in self.layout.tensors})

    def write_weights(self, weights: Weights) -> None:
        state = self.state_dict()
        for name, values in self.layout.split(weights).items():
            state[name].copy_(torch.tensor(values))

    def _run_backbone(self, frames: Tensor) -> Tensor:
        top: Tensor = self.backbone((frames - self.pixel_mean) / self.pixel_std)
        return top.float()

    def _tensors(self) -> tuple[flat.Tensor, ...]:
        trained = {name for name, tensor in self.named_parameters() if tensor.requires_grad}

        def role(name: str) -> Role:
            if name in trained:
                return Role.TRAINED
            if self.fixed_statistics:
                return Role.FROZEN
            return _BUFFER_ROLES.get(name.rpartition(".")[2], Role.FROZEN)

        def normalises(name: str) -> bool:
            return isinstance(self.get_submodule(name.rpartition(".")[0]), _NORMALISATIONS)

        tensors = [
            flat.Tensor(
                name=name, shape=tuple(tensor.shape), role=role(name), normalises=normalises(name)
            )
            for name, tensor in self.state_dict().items()
            # This leaves out step counters, which would give away the size of a site.
            if tensor.is_floating_point()
        ]
        return tuple(sorted(tensors, key=lambda tensor: list(Role).index(tensor.role)))


def _by_example(per_frame: Tensor, counts: Sequence[int]) -> Tensor:
    if len(per_frame) == len(counts):
        return per_frame
    return torch.stack([clip.mean(0) for clip in per_frame.split(list(counts))])


def _middle_layer(backbone: Any) -> tuple[str, int]:
    """Its name and width. A backbone that lists no layers stands for itself."""
    layers = getattr(backbone, "feature_info", None)
    if not layers:
        return "", backbone.head_hidden_size
    middle = layers[(len(layers) - 1) // 2]
    return middle["module"], middle["num_chs"]


def _backbone(study: Study, fetch_pretrained: bool) -> Any:
    known = [*timm.list_models(), *timm.list_pretrained()]
    if study.model not in known:
        raise InputError(
            f"timm has no model called '{study.model}'.{did_you_mean(study.model, known)}",
            "Set 'model' in the study file to a timm name, or leave it out.",
        )
    options: dict[str, Any] = {}
    config = timm.models.get_pretrained_cfg(study.model)
    if config and config.fixed_input_size:
        options["img_size"] = study.image_size
    if fetch_pretrained and isinstance(study.pretrained, str):
        options["pretrained_cfg_overlay"] = {"file": study.pretrained, "custom_load": False}
    return timm.create_model(study.model, pretrained=fetch_pretrained, num_classes=0, **options)


def _freeze(backbone: Any, trainable: str) -> None:
    if trainable == "all":
        return
    backbone.requires_grad_(False)
    blocks_left = 0 if trainable == "head" else int(trainable.removeprefix("last-"))
    groups = timm.models.group_parameters(backbone, backbone.group_matcher(), return_values=True)
    for _, parameters in sorted(groups.items(), reverse=True):
        if not blocks_left:
            break
        for parameter in parameters:
            parameter.requires_grad_(True)
        # A closing normalisation is a group of its own in timm, but it is no block.
        blocks_left -= any(parameter.ndim > 1 for parameter in parameters)

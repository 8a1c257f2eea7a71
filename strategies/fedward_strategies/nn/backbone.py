"""The part of a network that turns frames into features: a timm model, or a plug-in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import timm
import torch
from torch import nn

from fedward_core import plugins
from fedward_core.errors import InputError, did_you_mean
from fedward_core.study.config import Study
from fedward_strategies.consortium.hub_weights import overlay_of


@dataclass(frozen=True)
class Layer:
    """A module of a backbone whose output is a map of features."""

    name: str
    width: int


@dataclass(frozen=True)
class Backbone:
    """A network without its classifier, and what fedward needs to know of its parts."""

    module: nn.Module
    """From (n, 3, size, size) to (n, width)."""
    width: int
    blocks: Sequence[Sequence[nn.Parameter]]
    """From the input upwards."""
    layers: Sequence[Layer] = ()
    """Those whose output is a map of features, from the input upwards."""
    pixel_mean: Sequence[float] = (0.0, 0.0, 0.0)
    pixel_std: Sequence[float] = (1.0, 1.0, 1.0)

    @property
    def middle(self) -> Layer:
        """A backbone that lists no layers stands for itself."""
        return self.layers[(len(self.layers) - 1) // 2] if self.layers else Layer("", self.width)

    def freeze(self, trainable: str) -> None:
        if trainable == "all":
            return
        self.module.requires_grad_(False)
        blocks_left = 0 if trainable == "head" else int(trainable.removeprefix("last-"))
        for parameters in reversed(self.blocks):
            if not blocks_left:
                break
            for parameter in parameters:
                parameter.requires_grad_(True)
            # A closing normalisation is a group of its own in timm, but it is no block.
            blocks_left -= any(parameter.ndim > 1 for parameter in parameters)


def is_pretrained(study: Study) -> bool:
    """Whether its batch statistics are worth keeping. A plug-in's are not known to be."""
    is_plug_in = study.edition > 1 and not (study.backbone or timm.is_model(study.model))
    return study.pretrained is not False and not is_plug_in


def backbone_of(study: Study, fetch_pretrained: bool) -> Backbone:
    known = [*timm.list_models(), *timm.list_pretrained()]
    if study.backbone and study.backbone.architecture not in known:
        raise InputError(
            f"'{study.model}' is a {study.backbone.architecture}, which this timm does not have.",
            "Upgrade timm, at the coordinator and at every site.",
        )
    if study.backbone or study.model in known:
        return _from_timm(study, fetch_pretrained)
    if study.model in (added := plugins.installed("networks")):
        return _from_plugin(study, fetch_pretrained)
    raise InputError(
        f"Neither timm nor an installed plug-in has a model called '{study.model}'."
        + did_you_mean(study.model, [*known, *added]),
        "Set 'model' in the study file to a timm name, install its plug-in, or leave it out.",
    )


def _from_timm(study: Study, fetch_pretrained: bool) -> Backbone:
    spec = study.backbone
    name = spec.architecture if spec else study.model
    options: dict[str, Any] = spec.arguments.model_dump(exclude_none=True) if spec else {}
    config = timm.models.get_pretrained_cfg(name)
    if config and config.fixed_input_size:
        options["img_size"] = study.image_size
    if fetch_pretrained and spec:
        options["pretrained_cfg_overlay"] = overlay_of(study, config.classifier if config else None)
    elif fetch_pretrained and isinstance(study.pretrained, str):
        options["pretrained_cfg_overlay"] = {"file": study.pretrained, "custom_load": False}
    model: Any = timm.create_model(name, pretrained=fetch_pretrained, num_classes=0, **options)
    # With `all`, a model whose blocks timm cannot tell apart trains as well as any.
    matcher = model.group_matcher() if study.trainable.startswith("last") else {}
    groups = timm.models.group_parameters(model, matcher, return_values=True) if matcher else {}
    listed = getattr(model, "feature_info", None) or ()
    return Backbone(
        module=model,
        width=model.head_hidden_size,
        blocks=[parameters for _, parameters in sorted(groups.items())],
        layers=[Layer(listed[n]["module"], listed[n]["num_chs"]) for n in range(len(listed))],
        pixel_mean=spec.pixel_mean if spec else model.pretrained_cfg["mean"],
        pixel_std=spec.pixel_std if spec else model.pretrained_cfg["std"],
    )


def _from_plugin(study: Study, fetch_pretrained: bool) -> Backbone:
    module = plugins.load("networks", study.model)(study, fetch_pretrained)
    with torch.no_grad():
        frames = torch.zeros(2, 3, study.image_size, study.image_size)
        features = module.eval()(frames) if isinstance(module, nn.Module) else None
    if not isinstance(features, torch.Tensor) or features.ndim != 2 or len(features) != 2:
        raise InputError(
            f"The plug-in '{study.model}' gives no network from frames to features.",
            "It must return a torch module that turns (n, 3, size, size) into (n, width).",
        )
    blocks = [list(child.parameters()) for child in module.children()]
    return Backbone(module.train(), features.shape[1], blocks)

"""The feature maps of a convolutional backbone, which the feedback cell and the detector read."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fedward_strategies.nn.backbone import Backbone, Layer


def maps_of(backbone: Backbone, layers: Sequence[Layer], normalised: Tensor) -> list[Tensor]:
    """The output of each of `layers`, and then the map that the backbone would pool."""
    found: dict[str, Tensor] = {}
    module: Any = backbone.module

    def keep(name: str, layer: object, inputs: object, output: Tensor) -> None:
        found[name] = output

    with ExitStack() as hooks:
        for name in (layer.name for layer in layers):
            hook = module.get_submodule(name).register_forward_hook(partial(keep, name))
            hooks.enter_context(hook)
        top = module.forward_features(normalised)
    return [*(found[layer.name] for layer in layers), top]


@torch.no_grad()
def trial_maps(backbone: Backbone, layers: Sequence[Layer], size: int) -> list[Tensor] | None:
    """`maps_of` a made-up image, or None unless they are (1, channels, rows, columns)."""
    if not layers:
        return None
    image = torch.linspace(-1, 1, 3 * size * size).view(1, 3, size, size)
    backbone.module.eval()
    try:
        maps = maps_of(backbone, layers, image)
    except (AssertionError, RuntimeError):
        return None
    pairs = zip(maps, layers, strict=False)
    fit = all(each.ndim == 4 and each.shape[1] == layer.width for each, layer in pairs)
    return maps if fit else None

"""Summaries of a frozen backbone's layers, which tell a linear head more than its top alone."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedward_core.errors import InputError
from fedward_core.study.config import Pool, Study
from fedward_strategies.nn.backbone import Backbone, Layer

MAX_LAYERS = 5

_OVER_POSITIONS: dict[Pool, Callable[[Tensor], Tensor]] = {
    "mean": lambda patches: patches.mean(1),
    "max": lambda patches: patches.amax(1),
    "min": lambda patches: patches.amin(1),
    "spread": lambda patches: patches.std(1, correction=0),
}


def pooled_layers(backbone: Backbone, study: Study) -> list[Layer]:
    """Evenly spaced, from a third of the way up to the top."""
    if not study.pooling:
        return []
    if not backbone.layers or ("token" in study.pooling and not prefix_tokens(backbone)):
        lacking = "class token" if backbone.layers else "list of layers"
        raise InputError(
            f"'{study.model}' has no {lacking} for 'pooling' to read.",
            "Change 'pooling' in the study file, or leave it out.",
        )
    return _spaced_layers(backbone)


def _spaced_layers(backbone: Backbone) -> list[Layer]:
    depths = np.linspace(len(backbone.layers) / 3, len(backbone.layers), MAX_LAYERS)
    return [backbone.layers[depth - 1] for depth in sorted({int(d) for d in np.ceil(depths)})]


def located_layers(backbone: Backbone, study: Study) -> list[Layer]:
    """Those that the lesion finder reads: two from the middle, and the top."""
    if not study.find_lesions:
        return []
    if not (backbone.layers and prefix_tokens(backbone) and study.is_frozen):
        raise InputError(
            "'find_lesions' reads the patches of a frozen vision transformer.",
            "Leave 'model' and 'trainable' to their defaults, or leave it out.",
        )
    spaced = _spaced_layers(backbone)
    return list(dict.fromkeys([*spaced[1:3], spaced[-1]]))


def evened(positions: Tensor) -> Tensor:
    """A few positions of a transformer are hundreds of times as long as the rest."""
    return functional.layer_norm(positions, positions.shape[-1:])


def prefix_tokens(backbone: Backbone) -> int:
    """How many of a transformer's tokens stand for no patch."""
    return getattr(backbone.module, "num_prefix_tokens", 0)


def as_positions(output: Tensor, channels_last: bool) -> Tensor:
    """(n, positions, width), from a map of features or a row of tokens."""
    if output.ndim == 4 and not channels_last:
        output = output.permute(0, 2, 3, 1)
    return output.reshape(output.shape[0], -1, output.shape[-1]).float()


def pool(positions: Tensor, pools: Sequence[Pool], prefix: int) -> Tensor:
    """(n, len(pools) * width)"""
    even = evened(positions)
    patches = even[:, prefix:]
    return torch.cat(
        [even[:, 0] if each == "token" else _OVER_POSITIONS[each](patches) for each in pools], 1
    )

"""The feedback cell: the last block runs again, on an input that stresses what looked abnormal."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedward_core.errors import InputError
from fedward_core.study.config import Study
from fedward_strategies.nn.backbone import Backbone
from fedward_strategies.recipes.chdnet.maps import maps_of, trial_maps


class FeedbackCell(nn.Module):
    """It owns only the 1 by 1 convolution. The block stays the backbone's."""

    def __init__(self, backbone: Backbone, study: Study, repeats: int) -> None:
        super().__init__()
        self._backbone = backbone
        self._repeats = repeats
        maps = trial_maps(backbone, backbone.layers[-2:], study.image_size) or []
        self._block = _last_block(backbone) if len(maps) == 3 else []
        with torch.no_grad():
            if not self._block or not torch.equal(self._run_block(maps[0]), maps[-1]):
                raise InputError(
                    f"At {study.image_size} pixels, '{study.model}' ends in no block of feature "
                    "maps for the feedback cell to repeat.",
                    "Set 'model' to resnet18, resnet34 or mobilenetv3_small_100, or write "
                    "'feedback: 0' under 'recipe_options'.",
                )
            width = maps[0].shape[1]
            self.mix = nn.Conv2d(2 * width, width, 1, bias=False)
            # It starts by passing its input through, which leaves a pretrained block at ease.
            self.mix.weight.zero_()[:, width:, 0, 0] = torch.eye(width)

    def forward(self, normalised: Tensor, abnormal: Callable[[Tensor], Tensor]) -> Tensor:
        """(n, width) `abnormal` is the classifier's, from (..., width) to probabilities (...)."""
        into, out = maps_of(self._backbone, self._backbone.layers[-2:-1], normalised)
        for _ in range(self._repeats):
            count, channels, rows, columns = out.shape
            # Each position as a map of its own, since MobileNet has a layer after its pooling.
            positions = self._pooled(out.permute(0, 2, 3, 1).reshape(-1, channels, 1, 1))
            attention = abnormal(positions).view(count, 1, rows, columns)
            attention = functional.interpolate(attention, into.shape[-2:], mode="bilinear")
            into = self.mix(torch.cat([attention.to(into.dtype) * into, into], dim=1))
            out = self._run_block(into)
        return self._pooled(out)

    def _run_block(self, into: Tensor) -> Tensor:
        return reduce(lambda maps, layer: layer(maps), self._block, into)

    def _pooled(self, out: Tensor) -> Tensor:
        module: Any = self._backbone.module
        pooled: Tensor = module.forward_head(out, pre_logits=True)
        return pooled.float()


def _last_block(backbone: Backbone) -> list[nn.Module]:
    """What lies between the last two maps, if those come from children of one module."""
    (parent, _, before), (other, _, last) = (
        layer.name.rpartition(".") for layer in backbone.layers[-2:]
    )
    if parent != other:
        return []
    children = dict(backbone.module.get_submodule(parent).named_children())
    names = list(children)
    return [children[name] for name in names[names.index(before) + 1 : names.index(last) + 1]]

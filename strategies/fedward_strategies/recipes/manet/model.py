"""A ResNet with mixed attention. A frozen transformer attends as the base network does."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import nn

from fedward_core.errors import InputError
from fedward_strategies.nn.backbone import Backbone
from fedward_strategies.recipes.base import network as base
from fedward_strategies.recipes.manet.attention import ChannelThenSpatial, SelfAttention
from fedward_strategies.recipes.manet.options import Options

MAX_IMAGE_SIZE = 512
"""Self-attention's memory grows with the fourth power of the side."""


class Network(base.Network):
    """The standard network, with attention added to a ResNet's trained blocks."""

    def make_backbone(self, fetch_pretrained: bool) -> Backbone:
        parts, study = super().make_backbone(fetch_pretrained), self.study
        self._added: list[nn.Parameter] = []
        if not Options.of(study).attention:
            return parts
        # In a block that stays frozen, attention could never become more than what it replaced.
        parts.freeze(study.trainable)
        trained = [(g, b) for g, b in _blocks(parts.module) if b.conv2.weight.requires_grad]
        if trained and study.image_size > MAX_IMAGE_SIZE:
            raise InputError(
                f"Self-attention at {study.image_size} pixels would need too much memory.",
                f"Set 'image_size' to at most {MAX_IMAGE_SIZE}, or the option 'attention' to "
                "false.",
            )
        beside = {block.conv2.weight: _add_attention(group, block) for group, block in trained}
        self._added = [each for added in beside.values() for each in added]
        blocks = [
            [*own, *(new for old in own for new in beside.get(old, ()))] for own in parts.blocks
        ]
        return replace(parts, blocks=blocks)

    def fresh_parameters(self) -> Iterator[nn.Parameter]:
        yield from super().fresh_parameters()
        yield from self._added


def _blocks(backbone: nn.Module) -> list[tuple[int, Any]]:
    """A ResNet's, each with its group from 1 to 4. None for a variant or another network."""
    if not isinstance(backbone, ResNet):
        return []
    groups: list[Any] = [backbone.get_submodule(f"layer{number}") for number in range(1, 5)]
    blocks = [(number, block) for number, group in enumerate(groups, 1) for block in group]
    is_plain = all(
        type(block) in (BasicBlock, Bottleneck) and block.se is None and block.conv2.groups == 1
        for _, block in blocks
    )
    return blocks if is_plain else []


def _add_attention(group: int, block: Any) -> list[nn.Parameter]:
    """In place. Returns the parameters that are new."""
    before = set(block.parameters())
    if group <= 2:
        # timm applies `se` to the residual branch, just before the shortcut is added.
        block.se = ChannelThenSpatial(getattr(block, "conv3", block.conv2).out_channels)
    else:
        block.conv2 = SelfAttention(block.conv2)
    return [each for each in block.parameters() if each not in before]

"""A partly frozen transformer in two halves, so that the lower one's work can be kept."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, takewhile
from typing import Any, Self

from timm.models import VisionTransformer
from torch import Tensor

from fedward_strategies.nn.network import Network


@dataclass(frozen=True)
class SplitViT:
    """`upper(lower(frames))` is the network's `forward` for stills."""

    network: Network
    frozen_blocks: int

    @classmethod
    def of(cls, network: Network) -> Self | None:
        """None unless the bottom is frozen, and the recipe has no pass of its own."""
        kind, model = type(network), network.backbone
        is_usual = kind.forward is Network.forward and kind.run_backbone is Network.run_backbone
        if not is_usual or type(model) is not VisionTransformer:
            return None
        stem = chain(
            model.parameters(recurse=False),
            model.patch_embed.parameters(),
            model.norm_pre.parameters(),
        )
        if _is_trained(stem):
            return None
        frozen = takewhile(lambda block: not _is_trained(block.parameters()), model.blocks)
        count = len(list(frozen))
        return cls(network, count) if count else None

    @property
    def values_per_frame(self) -> int:
        model = self._model
        return int((model.patch_embed.num_patches + model.num_prefix_tokens) * model.embed_dim)

    def lower(self, frames: Tensor) -> Tensor:
        """(n, tokens, width)"""
        model = self._model
        tokens = model.norm_pre(model._pos_embed(model.patch_embed(self.network.scaled(frames))))
        output: Tensor = model.blocks[: self.frozen_blocks](tokens)
        return output

    def upper(self, tokens: Tensor) -> Tensor:
        """(n, classes)"""
        network, model = self.network, self._model
        top = model.forward_head(model.norm(model.blocks[self.frozen_blocks :](tokens)))
        logits: Tensor = network.head(network.dropout(top.float()))
        return logits

    @property
    def _model(self) -> Any:
        return self.network.backbone


def _is_trained(parameters: Iterable[Tensor]) -> bool:
    return any(each.requires_grad for each in parameters)

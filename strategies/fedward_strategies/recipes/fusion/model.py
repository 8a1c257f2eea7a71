"""The base network, which is the standard recipe's, with two more beside it and their joining."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from fedward_core.study.config import Study
from fedward_core.training.data import Outputs
from fedward_core.training.weights import Weights
from fedward_strategies.nn import network as standard
from fedward_strategies.nn.gradcam import maps_of, scaled
from fedward_strategies.nn.head import DROPOUT, Head, dropout_masks
from fedward_strategies.recipes.fusion.ensemble import Svm, averaged, voted
from fedward_strategies.recipes.fusion.frozen import FrozenNetwork
from fedward_strategies.recipes.fusion.options import IMAGE_SETS, Options

OPACITY = 0.5
COLOUR = (0.0, 1.0, 1.0)
"""Cyan, which neither a retina nor a grey scan holds."""


class Network(standard.Network):
    """Its features are those of the base network, of each image set's, and then the embedding."""

    def __init__(self, study: Study, *, fetch_pretrained: bool = False) -> None:
        super().__init__(study, fetch_pretrained=fetch_pretrained)
        self._options, self._width = Options.of(study), self.head.in_features
        self.joined_width = (1 + len(IMAGE_SETS)) * self._width
        self.branches: Any = nn.ModuleDict()
        self._stages: dict[str, list[str]] = {}
        for name in IMAGE_SETS:
            branch = self.branches[name] = standard.Network(
                study, fetch_pretrained=fetch_pretrained
            )
            # On a frozen backbone, the base network's standardisation serves all three.
            branch.head = Head(self._width, len(study.classes))
            self._stages[name] = [f"branches.{name}.{t.name}" for t in branch.layout.summed()]
        self.branches.requires_grad_(False)
        # Last, so that it ends the flat weights.
        self.svm = Svm(study, self.joined_width) if self._options.has_svm else None

    def other_stages(self) -> Mapping[str, Collection[str]]:
        return self._stages

    def fresh_parameters(self) -> Iterator[nn.Parameter]:
        for head in self._heads():
            yield from head.parameters()

    def behind_features(self, weights: Weights) -> Weights:
        behind = super().behind_features(weights)
        joining = sum(each.numel() for each in self.svm.buffers()) if self.svm else 0
        return behind[: len(behind) - joining]

    def maps_and_features(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Each frame's maps, (n, image sets, size, size) from 0 to 1, and its base features.

        The maps are for the class that the base network predicts: one for the true class would
        draw the label into the image.
        """
        seen: list[Tensor] = []

        def log_odds(frames: Tensor) -> Tensor:
            seen.append(standard.Network.features(self, frames, [1] * len(frames)))
            logits = self.head(seen[0][:, : self._width]).float()
            return self.tensor_task.log_odds(logits).amax(1)

        maps = maps_of(self, frames, log_odds)
        heat = torch.stack([scaled(maps.guided_grad_cam), scaled(maps.saliency)], 1)
        return heat, seen[0].detach()

    def branch_features(self, name: str, overlays: Tensor, counts: Sequence[int]) -> Tensor:
        features: Tensor = self.branches[name].features(overlays, counts)
        return features[:, : self._width]

    def branch_logits(self, name: str, features: Tensor) -> Tensor:
        logits: Tensor = self.branches[name].head(self.dropout(self.head.standardised(features)))
        return logits

    def features(self, frames: Tensor, counts: Sequence[int]) -> Tensor:
        """A gradient passes through the base network alone, as if the maps were given."""
        further = [frames.new_zeros(len(counts), self._width)] * len(IMAGE_SETS)
        base = None
        # While a frozen backbone's head is fitted, its features must not depend on that head.
        if any(head.weight.any() for head in self._heads()[1:]):
            with torch.no_grad():
                maps, per_frame = self.maps_and_features(frames)
                base = standard.by_example(per_frame, counts)
                further = [
                    self.branch_features(name, overlaid(frames, heat), counts)
                    for name, heat in zip(IMAGE_SETS, maps.unbind(1), strict=True)
                ]
        if base is None or frames.requires_grad:
            base = super().features(frames, counts)
        return torch.cat([base[:, : self._width], *further, base[:, self._width :]], dim=1)

    @property
    def feature_width(self) -> int:
        return self.joined_width + self.layout.embedding_width

    def each_logits(self, features: Tensor, kept: Tensor | float = 1.0) -> Tensor:
        """(3, n, classes) By each network's own head. `kept` is a dropout mask."""
        tops = features[:, : self.joined_width].split(self._width, dim=1)
        thinned = torch.cat([self.head.standardised(top) for top in tops], dim=1) * kept
        heads = zip(thinned.split(self._width, dim=1), self._heads(), strict=True)
        return torch.stack([functional.linear(x, h.weight.to(x), h.bias.to(x)) for x, h in heads])

    def logits(self, features: Tensor, kept: Tensor | float = 1.0) -> Tensor:
        if self.svm:
            fused: Tensor = self.svm(self.svm.standardised(features[:, : self.joined_width]) * kept)
            return fused
        join = voted if self._options.combine == "vote" else averaged
        return join(self.each_logits(features, kept), self.tensor_task)

    @torch.no_grad()
    def outputs(self, features: NDArray[np.float32], temperature: float) -> Outputs:
        masks = dropout_masks(self.joined_width)[..., 0]
        every = np.vstack([np.ones(self.joined_width), masks / (1 - DROPOUT)])
        kept = torch.tensor(every, device=self.device)
        passes = np.empty((len(features), len(kept), len(self.study.classes)))
        for row, target in zip(features, passes, strict=True):
            target[:] = self.logits(kept.new_tensor(row[None]), kept).cpu().numpy() / temperature
        probabilities = self.task.probabilities(passes[:, 1:])
        embeddings = features[:, self.joined_width :]
        return Outputs(passes[:, 0], embeddings, probabilities.var(axis=1).mean(axis=1))

    def _heads(self) -> list[Head]:
        return [self.head, *(branch.head for branch in self.branches.values())]


def network_for(study: Study, *, fetch_pretrained: bool = False) -> standard.Network:
    return (FrozenNetwork if study.folds else Network)(study, fetch_pretrained=fetch_pretrained)


def overlaid(frames: Tensor, heat: Tensor) -> Tensor:
    """`heat` is (n, size, size), from 0 to 1."""
    return frames.lerp(frames.new_tensor(COLOUR).view(1, 3, 1, 1), OPACITY * heat[:, None])

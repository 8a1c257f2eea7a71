"""The default form: `standard`'s frozen transformer, with a cell that reads its patches again."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedward_core.study.config import Study
from fedward_strategies.nn.gradcam import largest_region
from fedward_strategies.nn.head import head_of
from fedward_strategies.recipes.chdnet.detector import Found
from fedward_strategies.recipes.chdnet.model import Network
from fedward_strategies.recipes.chdnet.options import SHARED

SHARPNESS = 4.0
"""The cell's few noisy steps leave its logits timid."""


class PatchClassifier(nn.Module):
    """For each decision, a patch's log odds of showing a defect. Untrained, all are even."""

    coefficients: Tensor

    def __init__(self, decisions: int, width: int) -> None:
        super().__init__()
        self.register_buffer("coefficients", torch.zeros(decisions, width + 1))

    def forward(self, inputs: Tensor, lit: Tensor) -> Tensor:
        """(frames, patches, decisions) from the lesion finder's inputs."""
        logits = functional.linear(inputs, self.coefficients[:, :-1], self.coefficients[:, -1])
        return logits + lit.log()[..., None]


class FrozenNetwork(Network):
    """The head reads the standard features, and the patches that the cell finds abnormal."""

    def __init__(self, study: Study, *, fetch_pretrained: bool = False) -> None:
        super().__init__(study, fetch_pretrained=fetch_pretrained)
        width, self.cell = sum(layer.width for layer in self._located), None
        if self.options.feedback:
            self.cell = PatchClassifier(self.decisions, width)
            self.head = head_of(study, self.head.in_features + width)
        self.add_detector(fetch_pretrained)

    def features(self, frames: Tensor, counts: Sequence[int]) -> Tensor:
        """A plain mean would drown a defect that shows in three frames of fifty.

        So frames weigh by their odds of showing one, and each defect has an equal say.
        """
        if self.cell is None:
            return super().features(frames, counts)
        top, positions = self._positions(frames)
        usual, embeddings = self.summaries(top, positions, frames)
        logits = self.cell(*self._patches(positions, frames))
        abnormal = logits.amax(2).sigmoid()
        stressed = (abnormal / abnormal.sum(1, keepdim=True))[:, None] @ self._tokens(positions)
        parts = (torch.cat([usual, stressed[:, 0]], 1), embeddings, _peaks(logits))
        clips = zip(*(each.split(list(counts)) for each in parts), strict=True)
        return torch.stack(
            [
                torch.cat([peaks.softmax(0).mean(1) @ own, seen.mean(0)])
                for own, seen, peaks in clips
            ]
        )

    def by_frame(self, frames: Tensor) -> Tensor:
        """(frames, classes) By the cell, or else by the head."""
        if self.cell is None or not self.cell.coefficients.any():
            return self.tensor_task.log_odds(self.logits(self.features(frames, [1] * len(frames))))
        peaks = _peaks(self.cell(*self._patches(self.positions(frames), frames)))
        return peaks.expand(-1, len(self.study.classes))

    def likeness(self, by_frame: Tensor, defect: int) -> Tensor:
        return by_frame[:, defect]

    @property
    def finds_boxes(self) -> bool:
        if self.options.detector == SHARED:
            return bool(self.finder and self.finder.is_trained)
        return super().finds_boxes

    @torch.no_grad()
    def boxes(self, frames: Tensor) -> list[list[Found]]:
        """Round the lesion finder's region, scored by its peak. The cell tells defects apart."""
        if self.detector:
            return super().boxes(frames)
        inputs, lit = self._patches(self.eval().positions(frames), frames)
        heat = strength = self.found(inputs, lit)[:, None].expand(-1, self.decisions, -1)
        if self.cell and self.decisions > 1:
            strength = self.cell(inputs, lit).sigmoid().mT
            heat = heat * strength
        grids = heat.unflatten(2, (round(heat.shape[2] ** 0.5), -1))
        enlarged = functional.interpolate(grids, frames.shape[-1], mode="bilinear").cpu().numpy()
        return [
            [
                Found(box, kind, scores[kind])
                for kind in np.argsort(scores)[::-1].tolist()
                if scores[kind] >= self.options.box_threshold
                and (box := largest_region(maps[kind]))
            ]
            for maps, scores in zip(enlarged, strength.amax(2).tolist(), strict=True)
        ]

    def found(self, inputs: Tensor, lit: Tensor) -> Tensor:
        """(frames, patches) The lesion finder's map, before each frame's is scaled to its peak."""
        assert self.finder is not None, "the frozen form has one"
        coefficients = self.finder.coefficients
        return (inputs @ coefficients[:-1] + coefficients[-1]).sigmoid() * lit

    def _patches(self, positions: Mapping[str, Tensor], frames: Tensor) -> tuple[Tensor, Tensor]:
        assert self.finder is not None, "the frozen form has one"
        return self.finder.inputs(self._tokens(positions).detach(), frames.detach())


def _peaks(patch_logits: Tensor) -> Tensor:
    """(frames, decisions) Each frame's log weight."""
    return SHARPNESS * patch_logits.amax(1)

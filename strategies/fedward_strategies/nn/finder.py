"""Find, then diagnose: a map of where the lesion is, and the features inside and around it."""

import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedward_core.training.data import Sample
from fedward_strategies.nn.augment import as_batch
from fedward_strategies.stages.locate import Patches

if TYPE_CHECKING:
    from fedward_strategies.nn.network import Network

SUMMARIES = 3
"""The mean and the spread inside the lesion, and the mean of the ring around it."""
INSIDE = 0.4
"""A patch counts by how far it exceeds this share of the map's peak."""
PATCHES_INSIDE, PATCHES_ANYWHERE = 16, 48
"""What one image gives to training."""


class LesionFinder(nn.Module):
    """Reads (n, patches, width) tokens of a square grid. Untrained, it points at the whole scan."""

    coefficients: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("coefficients", torch.zeros(width + 1))

    @property
    def is_trained(self) -> bool:
        return bool(self.coefficients.any())

    def inputs(self, tokens: Tensor, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Each patch's direction from its image's mean patch, and whether it shows the scan."""
        side = round(tokens.shape[1] ** 0.5)
        patch = frames.shape[-1] // side
        brightest = functional.max_pool2d(frames.amax(1, keepdim=True), patch)[..., :side, :side]
        # Padding and the masked surround are exactly black.
        lit = (brightest > 0).flatten(1).to(tokens.dtype) + 1e-6
        mean = (lit / lit.sum(1, keepdim=True))[:, None] @ tokens
        return functional.normalize(tokens - mean, dim=2), lit

    def map_of(self, tokens: Tensor, frames: Tensor) -> Tensor:
        """(n, 1, side, side) From 0 to 1 at each image's peak."""
        inputs, lit = self.inputs(tokens.detach(), frames.detach())
        shares = (inputs @ self.coefficients[:-1] + self.coefficients[-1]).sigmoid() * lit
        side = round(tokens.shape[1] ** 0.5)
        return (shares / shares.amax(1, keepdim=True)).view(-1, 1, side, side)

    def forward(self, tokens: Tensor, frames: Tensor) -> Tensor:
        """(n, SUMMARIES * width)"""
        inside = (self.map_of(tokens, frames) - INSIDE).relu()
        around = functional.max_pool2d(inside, 3, stride=1, padding=1) - inside + 1e-4 * inside
        inside, around = (e.flatten(2) / e.sum((2, 3))[..., None] for e in (inside, around))
        mean = inside @ tokens
        spread = (inside @ (tokens - mean).square() + 1e-8).sqrt()
        return torch.cat([mean, spread, around @ tokens], dim=2)[:, 0]


@torch.no_grad()
def patches_of(network: "Network", samples: Sequence[Sample]) -> Patches:
    """From one patient's outlined images."""
    assert network.finder is not None, "only such a study has the stage"
    shown = [sample.outline() for sample in samples if sample.outline]
    frames, _ = as_batch([pixels[None] for pixels, _ in shown], network.device)
    every, lit = network.finder.inputs(network.eval().finder_tokens(frames), frames)
    outlines = torch.from_numpy(np.stack([outline for _, outline in shown])).float()
    shares = functional.adaptive_avg_pool2d(outlines, round(every.shape[1] ** 0.5)).flatten(1)
    random = np.random.default_rng(zlib.crc32(shown[0][0].tobytes()))
    inputs, targets = [], []
    for own, share, is_lit in zip(every.cpu(), shares.numpy(), lit.cpu().numpy(), strict=True):
        draws = ((share + 1e-9, PATCHES_INSIDE), (is_lit, PATCHES_ANYWHERE))
        rows = np.concatenate([random.choice(len(p), n, p=p / p.sum()) for p, n in draws])
        inputs.append(own[rows].half().numpy())
        targets.append(share[rows])
    return Patches(np.concatenate(inputs), np.concatenate(targets))

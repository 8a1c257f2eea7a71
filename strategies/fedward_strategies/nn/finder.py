"""Find, then diagnose: a map of where the lesion is, and the features inside and around it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedward_strategies.nn.padding import lit_patches

SUMMARIES = 3
"""The mean and the spread inside the lesion, and the mean of the ring around it."""
INSIDE = 0.4
"""A patch counts by how far it exceeds this share of the map's peak."""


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
        lit = lit_patches(frames, round(tokens.shape[1] ** 0.5)).flatten(1) + 1e-6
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
        heat = self.map_of(tokens, frames)
        inside, is_lit = (heat - INSIDE).relu(), lit_patches(frames, heat.shape[-1])
        around = functional.max_pool2d(inside, 3, stride=1, padding=1) - inside
        around = around * is_lit + 1e-4 * inside
        inside, around = (e.flatten(2) / e.sum((2, 3))[..., None] for e in (inside, around))
        mean = inside @ tokens
        spread = (inside @ (tokens - mean).square() + 1e-8).sqrt()
        return torch.cat([mean, spread, around @ tokens], dim=2)[:, 0]

"""Random changes to a whole batch at once, limited to what a modality really varies by."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from fedward_core.study import Modality, Study


@dataclass(frozen=True)
class Variation:
    mirror: bool
    degrees: float
    zoom: float = 0.15
    shift: float = 0.06
    gain: float = 0.2
    gamma: float = 0.25
    tint: float = 0.0


# Depth runs down an ultrasound image and shadows follow it, so those turn little. The heart's
# side is a finding in echo and radiographs, so those are never mirrored. Doppler colour encodes
# flow, so only photographs are tinted.
VARIATIONS = {
    Modality.BREAST_ULTRASOUND: Variation(mirror=True, degrees=10),
    Modality.ULTRASOUND: Variation(mirror=True, degrees=10),
    Modality.ECHO: Variation(mirror=False, degrees=10, zoom=0.1),
    Modality.FUNDUS: Variation(mirror=True, degrees=180, zoom=0.1, shift=0.03, tint=0.08),
    Modality.CHEST_XRAY: Variation(mirror=False, degrees=7, zoom=0.1, shift=0.04),
}


def variation_of(study: Study) -> Variation:
    if study.augmentation == "full":
        return VARIATIONS[study.modality]
    degrees = VARIATIONS[study.modality].degrees if study.augmentation == "mirror-and-turn" else 0
    return Variation(study.augmentation != "none", degrees, zoom=0, shift=0, gain=0, gamma=0)


def augment(frames: Tensor, variation: Variation) -> Tensor:
    """Each of `frames`, (n, 3, size, size) from 0 to 1, gets its own draw."""
    count = len(frames)

    def spread(limit: float, *shape: int) -> Tensor:
        return (torch.rand(count, *shape, device=frames.device) * 2 - 1) * limit

    angle = spread(math.radians(variation.degrees))
    scale = spread(variation.zoom).exp()
    side = spread(1).sign() if variation.mirror else 1
    cos, sin = scale * angle.cos(), scale * angle.sin()
    # The sampling grid spans 2 units, so a shift by a share of the image is twice that share.
    across, down = spread(2 * variation.shift), spread(2 * variation.shift)
    affine = torch.stack([side * cos, -sin, across, side * sin, cos, down], dim=1).view(-1, 2, 3)

    gain = (spread(variation.gain, 1, 1, 1) + spread(variation.tint, 3, 1, 1)).exp()
    toned = frames.pow(spread(variation.gamma, 1, 1, 1).exp()).mul_(gain).clamp_(max=1)
    grid = functional.affine_grid(affine, list(frames.shape), align_corners=False)
    moved = functional.grid_sample(toned, grid, align_corners=False)
    return moved.contiguous(memory_format=torch.channels_last)

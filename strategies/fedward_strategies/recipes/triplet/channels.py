"""The three-channel input. Each image's channels depend on that image alone."""

from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

LEVELS = 256
RADIUS = 2
SIGMA_SPACE = 1.5
"""In pixels."""
SIGMA_RANGE = 0.1
"""As a share of the range from black to white."""


def three_channels(frames: Tensor) -> Tensor:
    """RGB to grey, its fuzzy enhancement and its bilateral filtering: (n, 3, h, w), 0 to 1."""
    grey = frames.mean(1).clamp(0, 1)
    channels = [grey, fuzzy_enhancement(grey), bilateral_filter(grey)]
    return torch.stack(channels, dim=3).permute(0, 3, 1, 2)


def otsu_threshold(grey: Tensor) -> Tensor:
    """(n,) The cut with the most variance between dark and bright, halfway between two levels.

    Pure black is left out. It is the mask and the padding, and would be all of the dark class.
    """
    levels = (grey.detach().flatten(1) * (LEVELS - 1)).round().long()
    counts = grey.new_zeros(len(grey), LEVELS).scatter_add(1, levels, (levels > 0).to(grey.dtype))
    # Whole numbers in double precision are exact, so that every runtime picks the same level.
    pixels = counts.double().cumsum(1)
    light = (counts.double() * torch.arange(LEVELS, device=grey.device)).cumsum(1)
    all_pixels, all_light = pixels[:, -1:], light[:, -1:]
    apart = light * all_pixels - all_light * pixels
    between = apart * apart / (pixels * (all_pixels - pixels)).clamp(min=1)
    return (between.argmax(1).to(grey.dtype) + 0.5) / (LEVELS - 1)


def fuzzy_enhancement(grey: Tensor) -> Tensor:
    """Zadeh's intensification of the membership in "bright", with Otsu's threshold as crossover."""
    crossover = otsu_threshold(grey)[:, None, None]
    darker, brighter = grey.square() / crossover, 1 - (1 - grey).square() / (1 - crossover)
    return torch.where(grey <= crossover, darker, brighter)


def bilateral_filter(grey: Tensor) -> Tensor:
    """Smooths speckle and keeps edges. The border pixels repeat outwards."""
    height, width = grey.shape[1:]
    padded = functional.pad(grey[:, None], [RADIUS] * 4, mode="replicate")[:, 0]
    total, weights = torch.zeros_like(grey), torch.zeros_like(grey)
    # A shift at a time needs a twenty-fifth of the memory of all windows at once.
    for down, across in product(range(2 * RADIUS + 1), repeat=2):
        shifted = padded[:, down : down + height, across : across + width]
        far = ((down - RADIUS) ** 2 + (across - RADIUS) ** 2) / (2 * SIGMA_SPACE**2)
        weight = ((shifted - grey).square() * (-0.5 / SIGMA_RANGE**2) - far).exp()
        total, weights = total.addcmul(weight, shifted), weights + weight
    return total / weights

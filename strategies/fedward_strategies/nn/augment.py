"""Random changes to a whole batch at once, limited to what a modality really varies by."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from fedward_core.study.config import Study
from fedward_core.study.modality import Augmentation


def augmentation_of(study: Study) -> Augmentation:
    if study.augmentation == "full":
        return study.modality.traits.augmentation
    degrees = (
        study.modality.traits.augmentation.degrees if study.augmentation == "mirror-and-turn" else 0
    )
    return Augmentation(study.augmentation != "none", degrees, zoom=0, shift=0, gain=0, gamma=0)


def augment(frames: Tensor, augmentation: Augmentation, masks: Tensor | None = None) -> Tensor:
    """Each of `frames`, (n, 3, size, size) from 0 to 1, gets its own draw.

    `masks` move with them, and come back as further channels.
    """
    count = len(frames)

    def spread(limit: float, *shape: int) -> Tensor:
        return (torch.rand(count, *shape, device=frames.device) * 2 - 1) * limit

    angle = spread(math.radians(augmentation.degrees))
    scale = spread(augmentation.zoom).exp()
    side = spread(1).sign() if augmentation.mirror else 1
    cos, sin = scale * angle.cos(), scale * angle.sin()
    # The sampling grid spans 2 units, so a shift by a share of the image is twice that share.
    across, down = spread(2 * augmentation.shift), spread(2 * augmentation.shift)
    affine = torch.stack([side * cos, -sin, across, side * sin, cos, down], dim=1).view(-1, 2, 3)

    gain = (spread(augmentation.gain, 1, 1, 1) + spread(augmentation.tint, 3, 1, 1)).exp()
    toned = frames.pow(spread(augmentation.gamma, 1, 1, 1).exp()).mul_(gain).clamp_(max=1)
    toned = toned if masks is None else torch.cat([toned, masks], dim=1)
    grid = functional.affine_grid(affine, list(frames.shape), align_corners=False)
    moved = functional.grid_sample(toned, grid, align_corners=False)
    return moved.contiguous(memory_format=torch.channels_last)


FRAMES_PER_STEP = 2
"""A clip's frames are much alike, so a step sees few of them, drawn afresh each time."""


def as_batch(
    examples: Sequence[NDArray[np.uint8]], device: torch.device
) -> tuple[Tensor, list[int]]:
    """All the examples' frames, channels last and from 0 to 1, and how many each example has."""
    frames = torch.from_numpy(np.concatenate(examples)).to(device)
    return frames.permute(0, 3, 1, 2).float().div_(255), [len(example) for example in examples]


def augmented_batch(
    examples: Sequence[NDArray[np.uint8]],
    augmentation: Augmentation,
    random: np.random.Generator,
    device: torch.device,
) -> tuple[Tensor, list[int]]:
    """For a step of training."""
    drawn = [clip[random.permutation(len(clip))[:FRAMES_PER_STEP]] for clip in examples]
    frames, counts = as_batch(drawn, device)
    return augment(frames, augmentation), counts

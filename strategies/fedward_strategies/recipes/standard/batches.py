"""Cached pixels as the tensors that a network takes."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedward_strategies.recipes.standard.augment import Variation, augment

FRAMES_PER_STEP = 2
"""A clip's frames are much alike, so a step sees few of them, drawn afresh each time."""


def as_batch(
    examples: Sequence[NDArray[np.uint8]], device: torch.device
) -> tuple[Tensor, list[int]]:
    """All the examples' frames, channels last and from 0 to 1, and how many each example has."""
    frames = torch.from_numpy(np.concatenate(examples)).to(device)
    return frames.permute(0, 3, 1, 2).float().div_(255), [len(example) for example in examples]


def varied_batch(
    examples: Sequence[NDArray[np.uint8]],
    variation: Variation,
    random: np.random.Generator,
    device: torch.device,
) -> tuple[Tensor, list[int]]:
    """For a step of training."""
    drawn = [clip[random.permutation(len(clip))[:FRAMES_PER_STEP]] for clip in examples]
    frames, counts = as_batch(drawn, device)
    return augment(frames, variation), counts

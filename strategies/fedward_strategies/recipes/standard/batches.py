"""Cached pixels as the tensors that a network takes."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def as_batch(
    examples: Sequence[NDArray[np.uint8]], device: torch.device
) -> tuple[Tensor, list[int]]:
    """All the examples' frames, channels last and from 0 to 1, and how many each example has."""
    frames = torch.from_numpy(np.concatenate(examples)).to(device)
    return frames.permute(0, 3, 1, 2).float().div_(255), [len(example) for example in examples]

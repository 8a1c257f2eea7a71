"""What strong augmentation adds to weak: brightness, contrast, sharpness and colour balance."""

import torch
from torch import Tensor
from torch.nn import functional

_LUMA = (0.299, 0.587, 0.114)


def strongly_augmented(frames: Tensor, strength: float) -> Tensor:
    """Each of `frames` draws its own four factors, within `strength` of one."""
    draws = torch.rand(4, len(frames), device=frames.device)
    return enhanced(frames, 1 + strength * (2 * draws - 1))


def enhanced(frames: Tensor, factors: Tensor) -> Tensor:
    """As Pillow's enhancers, on a batch. `factors` is (4, n), and a factor of one does nothing."""
    brightness, contrast, sharpness, colour = factors[:, :, None, None, None]
    frames = (frames * brightness).clamp(0, 1)
    frames = _away_from(_grey(frames).mean((2, 3), keepdim=True), frames, contrast)
    frames = _away_from(_smoothed(frames), frames, sharpness)
    return _away_from(_grey(frames), frames, colour)


def _away_from(plain: Tensor, frames: Tensor, factor: Tensor) -> Tensor:
    return ((frames - plain) * factor + plain).clamp_(0, 1)


def _grey(frames: Tensor) -> Tensor:
    return (frames.permute(0, 2, 3, 1) @ frames.new_tensor(_LUMA))[:, None]


def _smoothed(frames: Tensor) -> Tensor:
    around = functional.avg_pool2d(frames, 3, stride=1, padding=1, count_include_pad=False)
    return (9 * around + 4 * frames) / 13

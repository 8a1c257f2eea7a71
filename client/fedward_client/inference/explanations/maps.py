"""The maps and the box for one example, under the model that predicted it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import binary_fill_holes
from torch import Tensor

from fedward_client.data.decoded import Box, DecodedImage
from fedward_client.training.personalisation import Personalisation
from fedward_core.arrays import Pixels
from fedward_strategies.nn.augment import as_batch
from fedward_strategies.nn.gradcam import largest_region, maps_of, scaled
from fedward_strategies.nn.network import Network


@dataclass(frozen=True)
class Explanation:
    """The maps run from 0 to 1, and cover the part of the original that the model saw."""

    frame: int
    """Its number in the file."""
    grad_cam: NDArray[np.float32]
    guided_grad_cam: NDArray[np.float32]
    saliency: NDArray[np.float32]
    box: tuple[int, ...] | None
    """x0, y0, x1, y1 in the original's pixels. None if no part speaks for the class."""
    lesion: NDArray[np.float32] | None = None
    """The region that the diagnosis read, under a lesion finder. The box is then that region's."""


def explain(
    network: Network,
    own: Personalisation,
    pixels: Pixels,
    picture: DecodedImage,
    classes: Sequence[int],
) -> list[Explanation]:
    """One for each class, on the frame that speaks for it most."""
    frames = as_batch([pixels], network.eval().device)[0].split(1)
    left, top, right, bottom = map(int, picture.geometry.placed)
    own_head = in_tensors(own, network.device)

    def logits(frame: Tensor) -> Tensor:
        features = network.features(frame, [1])
        shared = network.logits(features)
        return own_head.logits(shared, features) if own_head else shared

    def for_class(number: int, logits: Tensor) -> Tensor:
        return network.tensor_task.log_odds(logits)[:, number]

    def evidence(number: int, frame: Tensor) -> Tensor:
        return for_class(number, logits(frame))

    with torch.no_grad():
        by_frame = torch.cat([logits(frame) for frame in frames]) if len(frames) > 1 else None
    found = []
    for number in classes:
        best = 0 if by_frame is None else int(for_class(number, by_frame).argmax())
        maps = maps_of(network, frames[best], partial(evidence, number))
        seen = torch.cat(
            [
                maps.grad_cam,
                maps.guided_grad_cam,
                maps.saliency,
                *_lesion_map(network, frames[best]),
            ]
        )
        # A transformer makes much of the black surround, which preparation itself put there.
        picture_proper = torch.from_numpy(binary_fill_holes(pixels[best].any(axis=2)))
        seen = (seen.cpu() * picture_proper)[:, top:bottom, left:right]
        region = largest_region(seen[3 if len(seen) > 3 else 0].numpy())
        box = region and picture.geometry.carry_back(Box(*np.add(region, (left, top) * 2)))
        corners = tuple(round(each) for each in box) if box else None
        grad_cam, guided, saliency, *lesion = scaled(seen).numpy()
        found.append(
            Explanation(picture.frame_numbers[best], grad_cam, guided, saliency, corners, *lesion)
        )
    return found


@torch.no_grad()
def _lesion_map(network: Network, frame: Tensor) -> list[Tensor]:
    """One map of the frame's size, or none."""
    if not (network.finder and network.finder.is_trained):
        return []
    coarse = network.finder.map_of(network.finder_tokens(frame), frame)
    return [torch.nn.functional.interpolate(coarse, frame.shape[-1], mode="bilinear")[0]]


def in_tensors(own: Personalisation, device: torch.device) -> Any:
    """The site's head, if it has one. It is plain arithmetic, which tensors can do too."""
    if own.head is None:
        return None
    tensor: Any = partial(torch.tensor, dtype=torch.float32, device=device)
    return replace(own.head, weight=tensor(own.head.weight), bias=tensor(own.head.bias))

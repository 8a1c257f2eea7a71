"""A pass through a network for many examples, in bounded memory."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedward_client.training.cpu_kernels import CpuKernels, Packed
from fedward_core.arrays import Pixels
from fedward_core.progress import Progress
from fedward_strategies.nn.augment import as_batch
from fedward_strategies.nn.network import Network

MAX_FRAMES = {"cpu": 16, "cuda": 128}
MAX_CPU_PIXELS = 4 * 224**2
"""A larger batch leaves the processor's cache, and is slower for each frame."""


def frames_per_batch(network: Network) -> int:
    most = MAX_FRAMES[network.device.type]
    fitting = max(1, MAX_CPU_PIXELS // network.study.image_size**2)
    return min(most, fitting) if network.device.type == "cpu" else most


def features_of(
    network: Network,
    pixels: Callable[[int], Pixels],
    count: int,
    progress: Progress,
    packed: Packed | None = None,
) -> NDArray[np.float32]:
    """(count, width) for examples 0 to count - 1."""
    return _rows(network, network.features, network.feature_width, pixels, count, progress, packed)


def logits_of(
    network: Network, pixels: Callable[[int], Pixels], count: int, progress: Progress
) -> NDArray[np.float32]:
    """(count, classes) from the pass that training makes, without its dropout."""
    return _rows(network, network, network.head.out_features, pixels, count, progress)


# Not inference mode, since a recipe's features may come from gradients.
@torch.no_grad()
def _rows(
    network: Network,
    one_pass: Callable[[Tensor, Sequence[int]], Tensor],
    width: int,
    pixels: Callable[[int], Pixels],
    count: int,
    progress: Progress,
    packed: Packed | None = None,
) -> NDArray[np.float32]:
    rows = np.empty((count, width), np.float32)
    # Asking is quicker than setting, which counts when `predict` comes for each image.
    if any(module.training for module in network.modules()):
        network.eval()
    waiting: list[Pixels] = []
    for done in range(1, count + 1):
        waiting.append(pixels(done - 1))
        if done == count or sum(map(len, waiting)) >= frames_per_batch(network):
            with CpuKernels(packed):
                batch = one_pass(*as_batch(waiting, network.device))
            rows[done - len(waiting) : done] = batch.float().cpu().numpy()
            waiting.clear()
            progress("Scoring", done, count)
    return rows

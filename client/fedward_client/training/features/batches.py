"""A pass through a network for many examples, in bounded memory."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedward_client.training.cpu_kernels import CpuKernels, Packed
from fedward_client.training.device import explaining_gpu_memory
from fedward_core.arrays import Pixels
from fedward_core.progress import Progress
from fedward_strategies.nn.augment import as_batch
from fedward_strategies.nn.network import Network

MAX_FRAMES = {"cpu": 16, "cuda": 128}
MAX_PIXELS = {"cpu": 4 * 224**2, "cuda": 64 * 224**2}
"""A larger batch leaves a processor's cache and is slower for each frame, or fills a small GPU."""


def frames_per_batch(network: Network) -> int:
    kind = network.device.type
    if kind == "cpu" and network.skips_padding:
        return 1  # A batch could leave out only the patches that are black in all its frames.
    return max(1, min(MAX_FRAMES[kind], MAX_PIXELS[kind] // network.study.image_size**2))


def features_of(
    network: Network,
    pixels: Callable[[int], Pixels],
    count: int,
    progress: Progress,
    packed: Packed | None = None,
) -> NDArray[np.float32]:
    """(count, width) for examples 0 to count - 1."""
    packed = {} if packed is None else packed
    return _rows(network, network.features, network.feature_width, pixels, count, progress, packed)


def logits_of(
    network: Network, pixels: Callable[[int], Pixels], count: int, progress: Progress
) -> NDArray[np.float32]:
    """(count, classes) from the pass that training makes, without its dropout."""
    return _rows(network, network, network.head.out_features, pixels, count, progress)


# Not inference mode, since a recipe's features may come from gradients.
@torch.no_grad()
@explaining_gpu_memory("score even one image or clip")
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
    done, max_frames = 0, frames_per_batch(network)
    while done < count:
        batch = [pixels(done)]
        while done + len(batch) < count and sum(map(len, batch)) < max_frames:
            batch.append(pixels(done + len(batch)))
        try:
            with CpuKernels(packed):
                scored = one_pass(*as_batch(batch, network.device))
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise
            max_frames = sum(map(len, batch[: len(batch) // 2]))
            continue
        rows[done : done + len(batch)] = scored.float().cpu().numpy()
        done += len(batch)
        progress("Scoring", done, count)
    return rows

"""A network's features for many examples, in bounded memory."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

from fedward_client.training.batches import as_batch
from fedward_client.training.cpu_kernels import CpuKernels
from fedward_core.progress import Progress
from fedward_strategies.recipes.standard.model import Network

FRAMES_PER_BATCH = {"cpu": 16, "cuda": 128}


@torch.inference_mode()
def features_of(
    network: Network, pixels: Callable[[int], NDArray[np.uint8]], count: int, progress: Progress
) -> NDArray[np.float32]:
    """(count, width) for examples 0 to count - 1."""
    device = network.head.weight.device
    features = np.empty((count, network.feature_width), np.float32)
    network.eval()
    waiting: list[NDArray[np.uint8]] = []
    for done in range(1, count + 1):
        waiting.append(pixels(done - 1))
        if done == count or sum(map(len, waiting)) >= FRAMES_PER_BATCH[device.type]:
            with CpuKernels():
                batch = network.features(*as_batch(waiting, device))
            features[done - len(waiting) : done] = batch.cpu().numpy()
            waiting.clear()
            progress("Scoring", done, count)
    return features

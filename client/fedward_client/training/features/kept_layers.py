"""A frozen backbone's patch tokens, kept on disk for the studies that find lesions.

Each such study trains its own finder, so its features are new. They come from these tokens at a
twentieth of the backbone's cost, and the finder learns from the same tokens.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedward_client.training.cpu_kernels import CpuKernels, Packed
from fedward_client.training.device import explaining_gpu_memory
from fedward_client.training.features.store import MAX_TOKEN_BYTES, ExampleKey, FeatureStore
from fedward_core.training.data import Sample
from fedward_strategies.nn.augment import as_batch
from fedward_strategies.nn.network import Network, Positions

T = TypeVar("T")

_IMAGES_AT_ONCE = 32


class KeptLayers:
    """Reads stills through one backbone, whose weights and settings `name` stands for."""

    def __init__(self, network: Network, store: FeatureStore, name: str) -> None:
        self._network, self._store, self.name = network, store, name
        self._packed: Packed = {}
        size = network.study.image_size
        blank = self._positions(torch.zeros(1, 3, size, size, device=network.device))
        self._shapes = {name: each.shape for name, each in blank.items()}
        self._sizes = [each.numel() for each in blank.values()]

    def can_hold(self, examples: int) -> bool:
        return examples * sum(self._sizes) * np.float16().itemsize <= MAX_TOKEN_BYTES

    @torch.no_grad()
    def read(self, samples: Sequence[Sample], reader: Callable[[Tensor], T]) -> list[T]:
        """What `reader` makes of each sample's frames, while the network knows their layers."""
        found = []
        for start in range(0, len(samples), _IMAGES_AT_ONCE):
            chunk = samples[start : start + _IMAGES_AT_ONCE]
            batches = [as_batch([each.frames()], self._network.device)[0] for each in chunk]
            stills = [n for n, each in enumerate(chunk) if len(batches[n]) == 1 and each.key]
            kept = self._stored([chunk[n] for n in stills], [batches[n] for n in stills])
            rows = dict(zip(stills, kept, strict=True))
            for n, frames in enumerate(batches):
                known = self._unpacked(rows[n]) if n in rows else self._positions(frames)
                with self._network.knowing(frames, known):
                    found.append(reader(frames))
        return found

    def _stored(self, stills: Sequence[Sample], frames: Sequence[Tensor]) -> NDArray[np.float16]:
        def compute(rows: Sequence[int]) -> NDArray[np.float16]:
            flat = (
                each.half().ravel() for n in rows for each in self._positions(frames[n]).values()
            )
            return torch.cat(list(flat)).view(len(rows), -1).cpu().numpy()

        keys = [ExampleKey(*each.key) for each in stills if each.key]
        return self._store.features(self.name, keys, sum(self._sizes), compute, np.float16)

    def _unpacked(self, row: NDArray[np.float16]) -> Positions:
        parts = torch.from_numpy(row).to(self._network.device).float().split(self._sizes)
        return {n: p.view(shape) for (n, shape), p in zip(self._shapes.items(), parts, strict=True)}

    @torch.no_grad()
    @explaining_gpu_memory("score even one image or clip")
    def _positions(self, frames: Tensor) -> Positions:
        with CpuKernels(self._packed):
            return self._network.eval().positions(frames)

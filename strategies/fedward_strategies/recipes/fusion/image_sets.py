"""A site's training images under their explanations. Nothing here is given a label."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from fedward_core.arrays import Pixels
from fedward_core.progress import Progress
from fedward_core.training.data import Sample
from fedward_strategies.nn.augment import as_batch
from fedward_strategies.recipes.fusion.model import Network, overlaid
from fedward_strategies.recipes.fusion.options import IMAGE_SETS

FRAMES_AT_ONCE = 4
MAX_BYTES = 2 * 2**30


class ImageSets:
    """It keeps the maps, at two bytes a pixel, and lays them over the images when asked.

    Those that do not fit in MAX_BYTES are made again each time.
    """

    def __init__(
        self,
        network: Network,
        samples: Sequence[Sample],
        progress: Progress,
        precision: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self._network = network
        self._precision = precision
        self._samples = samples
        self._maps: list[Tensor] = []
        kept = 0
        for start in range(0, len(samples), FRAMES_AT_ONCE):
            if kept >= MAX_BYTES:
                break
            progress("Making the explanation images", start, len(samples))
            maps = self._maps_of(samples[start : start + FRAMES_AT_ONCE])
            kept += sum(each.numel() for each in maps)
            self._maps += maps

    def pixels(self, name: str, row: int) -> Pixels:
        sample = self._samples[row]
        maps = self._maps[row] if row < len(self._maps) else self._maps_of([sample])[0]
        frames, _ = as_batch([sample.frames()], torch.device("cpu"))
        heat = maps[:, IMAGE_SETS.index(name)] / 255
        return np.asarray(_as_bytes(overlaid(frames, heat)).permute(0, 2, 3, 1))

    def _maps_of(self, samples: Sequence[Sample]) -> Sequence[Tensor]:
        network, kind = self._network, self._network.device.type
        frames, counts = as_batch([each.frames() for each in samples], network.device)
        was_training = network.training
        network.eval()
        with self._precision():
            # In float16, the gradients at the pixels would underflow.
            is_wide = torch.get_autocast_dtype(kind) is not torch.float16
            with torch.autocast(kind, enabled=is_wide and torch.is_autocast_enabled(kind)):
                maps = torch.cat(
                    [network.maps_and_features(some)[0] for some in frames.split(FRAMES_AT_ONCE)]
                )
        network.train(was_training)
        by_example: Sequence[Tensor] = _as_bytes(maps).cpu().split(counts)
        return by_example


def _as_bytes(shares: Tensor) -> Tensor:
    return shares.mul(255).round().byte()

"""A site's training pictures under their explanations. Nothing here is given a label."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fedward_core.local import Pixels, Sample
from fedward_core.progress import Progress
from fedward_core.recipes.fusion import IMAGE_SETS
from fedward_strategies.recipes.fusion.model import Network, overlaid
from fedward_strategies.recipes.standard.batches import as_batch

FRAMES_AT_ONCE = 4


class ImageSets:
    """It keeps the maps, at two bytes a pixel, and lays them over the pictures when asked."""

    def __init__(self, network: Network, samples: Sequence[Sample], progress: Progress) -> None:
        self._samples = samples
        self._maps: list[Tensor] = []
        network.eval()
        for start in range(0, len(samples), FRAMES_AT_ONCE):
            progress("Making the explanation images", start, len(samples))
            clips = [each.frames() for each in samples[start : start + FRAMES_AT_ONCE]]
            frames, counts = as_batch(clips, network.device)
            maps = torch.cat([network.look(some)[0] for some in frames.split(FRAMES_AT_ONCE)])
            self._maps += _as_bytes(maps).cpu().split(counts)

    def pixels(self, name: str, row: int) -> Pixels:
        frames, _ = as_batch([self._samples[row].frames()], torch.device("cpu"))
        heat = self._maps[row][:, IMAGE_SETS.index(name)] / 255
        return np.asarray(_as_bytes(overlaid(frames, heat)).permute(0, 2, 3, 1))


def _as_bytes(shares: Tensor) -> Tensor:
    return shares.mul(255).round().byte()

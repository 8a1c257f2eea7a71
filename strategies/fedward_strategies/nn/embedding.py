"""The embedding, by which a model tells whether an image is like those that it learnt from.

It is taken part of the way up. Training teaches the top to ignore all but the diagnosis, so that
there a fundus photograph can look like any breast ultrasound.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from fedward_core.study.config import Study
from fedward_strategies.nn.backbone import Backbone
from fedward_strategies.nn.pooling import prefix_tokens

_MIDDLE_TWELFTHS = (5, 7)
_BLOCK = 8
FREQUENCIES = _BLOCK**2 - 1
"""Of the discrete cosine transform of a block of pixels, without its mean."""


class Embedding:
    """The mean of a backbone's middle layer, or for a transformer two summaries side by side.

    The first block's spread over the patches describes texture, which tells lung from breast.
    The middle blocks' class tokens describe what is shown, whatever the scanner. Half the channels
    of each are enough, and the noise that hides a patient grows with the width.
    """

    def __init__(self, backbone: Backbone, study: Study) -> None:
        self._prefix = prefix_tokens(backbone) if study.edition > 1 and backbone.layers else 0
        first, middle, layers = backbone.middle, [], backbone.layers
        if self._prefix and len({each.width for each in layers}) == 1:
            first = layers[0]
            middle = [layers[max(len(layers) * n // 12 - 1, 0)] for n in _MIDDLE_TWELFTHS]
        self._first, self._middle = first.name, [each.name for each in middle]
        self.layers, self.width = {self._first, *self._middle}, first.width

    def of(self, positions: Mapping[str, Tensor], scan_share: Tensor | float) -> Tensor:
        """(frames, 1, width) Patches outside the scan hold its mean, and so add no variance."""
        patches = positions[self._first][:, self._prefix :]
        if not self._middle:
            return patches.mean(1, keepdim=True)
        variance = (patches - patches.mean(1, keepdim=True)).square().mean(1, keepdim=True)
        tokens = torch.stack([positions[name][:, :1] for name in self._middle])
        # Halved, it varies between images about as much as the tokens do.
        spread, half = (variance / scan_share + 1e-12).sqrt() / 2, self.width // 2
        return torch.cat([tokens.sum(0)[..., : self.width - half], spread[..., :half]], dim=2)


def outline_embedding(levels: Sequence[Tensor], frames: Tensor) -> Tensor:
    """(frames, the levels' channels + FREQUENCIES) From a U-Net's lower maps, and the speckle.

    Its maps alone take most lung ultrasound for breast. The strength of each spatial frequency
    tells them apart.
    """
    maps = [mean_over_scan(functional.normalize(each.float()), frames) for each in levels]
    steps = torch.arange(_BLOCK, device=frames.device)
    waves = functional.normalize(torch.cos((steps + 0.5) * steps[:, None] * torch.pi / _BLOCK))
    cosines = (waves[:, None, :, None] * waves[:, None, :]).reshape(-1, 1, _BLOCK, _BLOCK)
    spectra = functional.conv2d(frames.mean(1, keepdim=True), cosines[1:], stride=_BLOCK // 2)
    # So scaled, it varies between images about as much as the maps do.
    speckle = (mean_over_scan(spectra.float().abs(), frames) + 1e-4).log() / 20
    return torch.cat([*maps, speckle], dim=1)


def mean_over_scan(maps: Tensor, frames: Tensor) -> Tensor:
    """(frames, channels) The black around a scan would tell of the scanner, and not the organ."""
    lit = functional.avg_pool2d((frames.amax(1, keepdim=True) > 0).float(), _BLOCK, _BLOCK // 2)
    weights = (functional.interpolate(lit, maps.shape[-2:], mode="bilinear") > 0.9) + 1e-6
    return (maps * weights).sum((2, 3)) / weights.sum((2, 3))

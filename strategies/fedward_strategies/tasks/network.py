"""The networks that draw outlines, and that give a number."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from fedward_core.errors import InputError
from fedward_core.study.config import Study
from fedward_core.training.data import Outputs
from fedward_core.training.weights import Weights
from fedward_strategies.nn.backbone import Backbone, Layer, backbone_of
from fedward_strategies.nn.embedding import FREQUENCIES, outline_embedding
from fedward_strategies.nn.head import DROPOUT, MC_PASSES, dropout_masks
from fedward_strategies.nn.network import Network, by_example

DECODER_WIDTHS = (64, 32)
STRIDES = range(4, 17)
"""Of the maps that the decoder reads. Finer ones cost most of the time, and coarser ones most of
the weights that every round sums."""
BACKGROUND_PRIOR = -2.0
HEAD_START = 0.2
FRAMES_DESCRIBED = 8
"""Of a clip, for its embedding and uncertainty."""
SHRINK = 1 / 16


class _ShrunkNorm(nn.BatchNorm2d):
    """Gives what batch normalisation does, and keeps statistics that are small enough for a sum.

    Nothing holds back the scale of what is normalised, and its variance grows past 10,000.
    """

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.get_buffer("running_var").fill_(SHRINK**2)

    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(maps * SHRINK)


class OutlineNetwork(Network):
    """A U-Net on a timm backbone, with a logit for each structure at each pixel."""

    def __init__(self, study: Study, *, fetch_pretrained: bool = False) -> None:
        # Here, since it takes long to import and a number read off a backbone does not need it.
        from segmentation_models_pytorch.decoders.unet.decoder import UnetDecoder

        super().__init__(study, fetch_pretrained=fetch_pretrained)
        self.decoder = UnetDecoder(
            [3, *self._widths], DECODER_WIDTHS, len(DECODER_WIDTHS), interpolation_mode="bilinear"
        )
        for block, width in zip(self.decoder.blocks, DECODER_WIDTHS, strict=True):
            block.conv1[1], block.conv2[1] = _ShrunkNorm(width), _ShrunkNorm(width)
        nn.init.constant_(self.head.bias, BACKGROUND_PRIOR)
        # From zero, the first steps can make every weight negative, and no pixel then ever passes
        # the bias. So half start positive, in another order for each structure.
        signs = torch.rand_like(self.head.weight).argsort(1) % 2 * 2 - 1
        self.head.weight.data.copy_(HEAD_START * signs)

    def make_backbone(self, fetch_pretrained: bool) -> Backbone:
        whole = backbone_of(self.study, fetch_pretrained)
        model: Any = whole.module
        listed = model.feature_info if hasattr(model, "prune_intermediate_layers") else ()
        usable = [n for n in range(len(listed)) if listed[n]["reduction"] in STRIDES]
        if len(usable) <= len(DECODER_WIDTHS):
            raise InputError(
                f"'{self.study.model}' does not give the maps of features that outlines need.",
                "Leave 'model' out, or name a timm model such as resnet34 or convnext_tiny.",
            )
        places = np.linspace(0, len(usable) - 1, len(DECODER_WIDTHS) + 1).round().astype(int)
        self._levels = [usable[place] for place in places]
        self._widths = [listed[level]["num_chs"] for level in self._levels]
        model.prune_intermediate_layers(self._levels)
        embedded = Layer("", sum(self._widths[:-1]) + FREQUENCIES)
        return replace(whole, width=DECODER_WIDTHS[-1], layers=[embedded])

    def fresh_parameters(self) -> Iterator[nn.Parameter]:
        yield from self.decoder.parameters()
        yield from self.head.parameters()

    def forward(self, frames: Tensor, counts: Sequence[int] = ()) -> Tensor:
        """(frames, structures, size, size) Logits."""
        return self._maps(self._decoded(frames)[0], frames)

    def maps_and_features(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """What `forward` gives, and each frame's peak logits, uncertainty and embedding."""
        decoded, levels = self._decoded(frames)
        maps = self._maps(decoded, frames)
        # Not from the top, which has learnt to ignore all but the structures.
        embedding = outline_embedding(levels[:-1], frames)
        return maps, torch.cat([maps.amax((2, 3)), self._uncertainty(decoded), embedding], dim=1)

    def features(self, frames: Tensor, counts: Sequence[int]) -> Tensor:
        if max(counts) > FRAMES_DESCRIBED:
            clips = [clip[described(len(clip))] for clip in frames.split(list(counts))]
            frames, counts = torch.cat(clips), [len(clip) for clip in clips]
        return by_example(self.maps_and_features(frames)[1], counts)

    @property
    def feature_width(self) -> int:
        return self.head.out_features + 1 + self.layout.embedding_width

    def outputs(self, features: NDArray[np.float32], temperature: float) -> Outputs:
        """An example's logit for a structure is its highest pixel's."""
        structures = self.head.out_features
        logits, uncertainty, embeddings = np.split(features, [structures, structures + 1], axis=1)
        return Outputs(logits.astype(float), embeddings, uncertainty[:, 0].astype(float))

    def _decoded(self, frames: Tensor) -> tuple[Tensor, list[Tensor]]:
        backbone: Any = self.backbone
        levels = backbone.forward_intermediates(
            self.scaled(frames), indices=self._levels, stop_early=True, intermediates_only=True
        )
        # The decoder passes over its first input.
        return self.decoder([frames, *levels]), levels

    def _maps(self, decoded: Tensor, frames: Tensor) -> Tensor:
        if self.training:
            decoded = functional.dropout2d(decoded, DROPOUT / 2)
        coarse = functional.conv2d(decoded, self.head.weight[..., None, None], self.head.bias)
        maps: Tensor = functional.interpolate(coarse.float(), frames.shape[-2:], mode="bilinear")
        return maps

    def _uncertainty(self, decoded: Tensor) -> Tensor:
        """(frames, 1) The variance of a pixel's probability over MC-dropout passes, on average."""
        kept = self.head.weight.new_tensor(dropout_masks(self.head.in_features)).mT
        thinned = (kept * self.head.weight / (1 - DROPOUT)).flatten(0, 1)[..., None, None]
        passes = functional.conv2d(decoded, thinned, self.head.bias.repeat(MC_PASSES)).float()
        return torch.unflatten(passes.sigmoid(), 1, (MC_PASSES, -1)).var(1).mean((1, 2, 3))[:, None]


def described(frames: int) -> list[int]:
    """The frames of a clip that its embedding is made from."""
    count = min(frames, FRAMES_DESCRIBED)
    return [(2 * part + 1) * frames // (2 * count) for part in range(count)]


class EjectionNetwork(OutlineNetwork):
    """Outlines the left ventricle, and holds the line that corrects the measured fraction."""

    correction: Tensor
    """The slope, and then the intercept in percent."""

    def __init__(self, study: Study, *, fetch_pretrained: bool = False) -> None:
        super().__init__(study, fetch_pretrained=fetch_pretrained)
        self.register_buffer("correction", torch.tensor([1.0, 0.0]))


class NumberNetwork(Network):
    """Its one logit is the number, in standard deviations from the training patients' mean."""

    def __init__(self, study: Study, *, fetch_pretrained: bool = False) -> None:
        super().__init__(study, fetch_pretrained=fetch_pretrained)
        self.head.register_buffer("target", torch.tensor([0.0, 1.0]))

    def behind_features(self, weights: Weights) -> Weights:
        # The target's mean and deviation come last, and no feature depends on them.
        return super().behind_features(weights)[:-2]

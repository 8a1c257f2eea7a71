"""The standard network with attention: it also reads the patches that a first head points at."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from fedward_core.study.config import Study
from fedward_core.training.weights import Weights
from fedward_strategies.nn import network as plain
from fedward_strategies.nn.head import head_of
from fedward_strategies.recipes import options_of

SHARPNESSES = (1, 3)
"""Of the two maps: one covers all that looks diseased, and the other the few worst patches."""
MAPS = len(SHARPNESSES)


class Network(plain.Network):
    """With attention, the head reads the plain features and then each map's mean patch."""

    first_head: Tensor
    """(classes, plain features + 1) On the features as they are, with the bias last."""
    first_evidence: Tensor
    """(plain features,) That head's weights for disease. While they are zero, the maps are flat."""

    def __init__(self, study: Study, *, fetch_pretrained: bool = False) -> None:
        super().__init__(study, fetch_pretrained=fetch_pretrained)
        self.attends = options_of(study).attends(study) and self.skips_padding
        if self.attends:
            classes, width = self.head.weight.shape
            self.register_buffer("first_head", torch.zeros(classes, width + 1))
            self.register_buffer("first_evidence", torch.zeros(width))
            added = MAPS * len(self._read_layers) * self._embedding.width
            self.head = head_of(study, width + added)

    def features(self, frames: Tensor, counts: Sequence[int]) -> Tensor:
        if not self.attends:
            return super().features(frames, counts)
        with self.knowing(frames, self.positions(frames)):
            layers, usual = self.layers(frames), super().features(frames, [1] * len(frames))
        first, embedding = usual.tensor_split([self.first_evidence.shape[0]], dim=1)
        joined = torch.cat([first, self.attended(frames, layers), embedding], dim=1)
        return plain.by_example(joined, counts)

    def attended(self, frames: Tensor, layers: Tensor) -> Tensor:
        """(frames, MAPS * layers * width)"""
        means = self.attention(frames, layers.detach()).softmax(2) @ layers[:, :, self._prefix :]
        return means.permute(1, 2, 0, 3).flatten(1)

    def attention(self, frames: Tensor, layers: Tensor) -> Tensor:
        """(frames, MAPS, patches) The logits of each patch's share.

        A lesion raises some channels' maxima and lowers others' minima. So the weights that the
        first head gives those are the direction in which a lesion's patch differs from the rest.
        """
        pools = self.study.pooling
        shape = (len(self._pooled), len(pools), self._embedding.width)
        weights = self.first_evidence[: shape[0] * shape[1] * shape[2]].view(shape)
        direction = weights[:, [n for n, each in enumerate(pools) if each in ("max", "min")]].sum(1)
        scores = [
            layers[self._read_layers.index(layer.name), :, self._prefix :] @ own
            for layer, own in zip(self._pooled, direction, strict=True)
        ]
        even = standard_scores(torch.stack(scores).sum(0))
        return torch.stack([sharpness * even for sharpness in SHARPNESSES], dim=1)

    @contextmanager
    def attending_to(self, evidence: Weights) -> Iterator[None]:
        """Inside, another first head's evidence stands in for the model's."""
        own, self.first_evidence = self.first_evidence, self.first_evidence.new_tensor(evidence)
        try:
            yield
        finally:
            self.first_evidence = own


def standard_scores(scores: Tensor) -> Tensor:
    """Along the last axis, which is an image's patches."""
    apart = scores - scores.mean(-1, keepdim=True)
    return apart / (apart.square().mean(-1, keepdim=True) + 1e-20).sqrt()

"""Fusion on a frozen transformer, where the two explanations weigh patches and paint no pixels."""

import torch
from torch import Tensor

from fedward_core.errors import InputError
from fedward_core.study.config import Study
from fedward_strategies.recipes.base import network as base


class FrozenNetwork(base.Network):
    """The first head is the base model, and the head is the SVM."""

    def __init__(self, study: Study, *, fetch_pretrained: bool = False) -> None:
        super().__init__(study, fetch_pretrained=fetch_pretrained)
        if not self.attends:
            raise InputError(
                "With 'folds', fusion reads the pooled patches of a frozen vision transformer.",
                "Leave 'model' and 'pooling' to their defaults, or leave out 'folds'.",
            )

    def attention(self, frames: Tensor, layers: Tensor) -> Tensor:
        """Grad-CAM and saliency, from the gradient at the layers that the first head reads."""
        layers = layers.detach().requires_grad_()
        with torch.enable_grad():
            positions = dict(zip(self._read_layers, layers, strict=True))
            evidence = self.summary(positions, frames.detach()) @ self.first_evidence
            (gradient,) = torch.autograd.grad(evidence.sum(), layers)
        patches, gradient = (each[:, :, self._prefix :] for each in (layers.detach(), gradient))
        grad_cam = ((patches - patches.mean(2, keepdim=True)) * gradient).sum((0, 3))
        return base.standard_scores(torch.stack([grad_cam, gradient.norm(dim=(0, 3))], dim=1))

    def maps(self, frames: Tensor) -> Tensor:
        """(n, image sets, size, size) Each patch's share, from 0 to 1."""
        shares = self.attention(frames, self.layers(frames)).softmax(2)
        side = round(shares.shape[2] ** 0.5)
        shares = (shares / shares.amax(2, keepdim=True)).sqrt().unflatten(2, (side, side))
        return torch.nn.functional.interpolate(shares, frames.shape[-1], mode="bilinear")

    def base_logits(self, features: Tensor) -> Tensor:
        weight, bias = self.first_head.to(features).tensor_split([-1], dim=1)
        return features[:, : weight.shape[1]] @ weight.T + bias.T

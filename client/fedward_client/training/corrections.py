"""The two ways in which a strategy can steer local training."""

import numpy as np
import torch

from fedward_core.training.weights import Role, Weights
from fedward_strategies.nn.network import Network


class GradientCorrections:
    """FedProx's proximal term (`pull`) and SCAFFOLD's correction (`push`), applied in training."""

    def __init__(self, network: Network, pull: float, push: Weights | None) -> None:
        names = [tensor.name for tensor in network.layout.tensors if tensor.role == Role.TRAINED]
        self._trained = [network.get_parameter(name) for name in names]
        self.pull = pull
        self._starts = [weight.detach().clone() for weight in self._trained] if pull else []
        self._pushes = []
        if push is not None:
            pieces = np.split(push, np.cumsum([w.numel() for w in self._trained])[:-1])
            self._pushes = [
                weight.new_tensor(piece.reshape(weight.shape))
                for weight, piece in zip(self._trained, pieces, strict=True)
            ]

    @torch.no_grad()
    def add_pull(self) -> None:
        """To the gradients, before a step."""
        for weight, start in zip(self._trained, self._starts, strict=False):
            if weight.grad is not None:
                weight.grad.add_(weight - start, alpha=self.pull)

    @torch.no_grad()
    def add_push(self, share: float) -> None:
        """To the weights, after a step."""
        for weight, push in zip(self._trained, self._pushes, strict=False):
            weight.add_(push, alpha=share)

"""From features to logits."""

from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedward_core.arrays import Flags, Floats
from fedward_core.study.config import Study
from fedward_strategies.statistics.task import Task

DROPOUT = 0.2
MC_PASSES = 30
LEAST_SPREAD = 1e-3
_ROWS_AT_ONCE = 1024


class Head(nn.Linear):
    """A linear classifier that starts from zero, with MC dropout for its uncertainty."""

    def reset_parameters(self) -> None:
        # A random head would push noise into good pretrained features in the first steps.
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def standardised(self, features: Tensor) -> Tensor:
        return features

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(self.standardised(input))

    @torch.no_grad()
    def logits_and_uncertainty(
        self,
        features: NDArray[np.float32],
        temperature: float,
        task: Task,
        shift: Floats | None = None,
    ) -> tuple[Floats, Floats]:
        """Dropout sits after the backbone, so MC passes repeat only one small product.

        `shift` is added to each example's logits, before the temperature.
        """
        weight = self.weight.cpu().double().numpy().T / temperature
        bias = self.bias.cpu().double().numpy() / temperature
        thinned = np.concatenate(dropout_masks(len(weight)) * (weight / (1 - DROPOUT)), axis=1)
        logits, uncertainty = np.empty((len(features), len(bias))), np.empty(len(features))
        for start in range(0, len(features), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            top = self.standardised(self.weight.new_tensor(features[rows])).cpu().double().numpy()
            added = bias + (np.zeros((len(top), 1)) if shift is None else shift[rows] / temperature)
            passes = (top @ thinned).reshape(len(top), MC_PASSES, -1) + added[:, None]
            logits[rows] = top @ weight + added
            uncertainty[rows] = task.probabilities(passes).var(axis=1).mean(axis=1)
        return logits, uncertainty


@cache
def dropout_masks(width: int) -> Flags:
    """Every example meets the same masks, so its result depends on nothing beside it."""
    # RandomState, unlike Generator, promises the same stream in every NumPy version.
    return np.random.RandomState(0).random_sample((MC_PASSES, width, 1)) >= DROPOUT


class StandardisingHead(Head):
    """For a frozen backbone, whose features come on any scale. A stage sets the two buffers."""

    centre: Tensor
    spread: Tensor

    def __init__(self, width: int, classes: int) -> None:
        super().__init__(width, classes)
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def standardised(self, features: Tensor) -> Tensor:
        return (features - self.centre) / self.spread.clamp(min=LEAST_SPREAD)


class PrivateHead(Head):
    """The head of a first-edition release with `epsilon`, which has no centre or spread."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__(width, classes)
        # What all images have in common serves as a bias, and costs no budget of its own.
        self.bias.requires_grad_(False)

    def standardised(self, features: Tensor) -> Tensor:
        scaled: Tensor = nn.functional.normalize(features, dim=1) * self.in_features**0.5
        return scaled


def head_of(study: Study, width: int) -> Head:
    # A model keeps the head that its first study gave it.
    first = study.start_from.lineage[-1] if study.start_from else study
    is_unscaled = first.epsilon and study.edition == 1
    kind = PrivateHead if is_unscaled else StandardisingHead if study.is_frozen else Head
    return kind(width, len(study.classes))

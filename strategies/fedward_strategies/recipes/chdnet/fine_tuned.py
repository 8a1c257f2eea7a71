"""The paper's form: a convolutional network that trains with the cell and the learned variance."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedward_core.study.config import Study
from fedward_core.training.data import Outputs
from fedward_strategies.nn.head import Head
from fedward_strategies.nn.network import by_example
from fedward_strategies.recipes.chdnet.feedback import FeedbackCell
from fedward_strategies.recipes.chdnet.model import Network
from fedward_strategies.recipes.chdnet.prototypes import PROTOTYPES
from fedward_strategies.recipes.chdnet.uncertainty import (
    LOG_SIGMA_LIMIT,
    dropout_masks,
    mean_and_variance,
)


class FineTunedNetwork(Network):
    """Its key frames are the nearest to each defect's prototype."""

    prototypes: Tensor

    def __init__(self, study: Study, *, fetch_pretrained: bool = False) -> None:
        super().__init__(study, fetch_pretrained=fetch_pretrained)
        options, width, parts = self.options, self.head.in_features, self._parts
        self.sigma = Head(width, self.decisions).requires_grad_(options.learned_variance)
        self.register_buffer(PROTOTYPES, torch.zeros(len(study.classes), width))
        self.cell = FeedbackCell(parts, study, options.feedback) if options.feedback else None
        self.add_detector(fetch_pretrained)

    def run_backbone(self, frames: Tensor) -> Tensor:
        if self.cell is None:
            return super().run_backbone(frames)
        top: Tensor = self.cell(
            self.scaled(frames),
            lambda positions: self.abnormality(positions).amax(-1).sigmoid(),
        )
        return top

    def abnormality(self, top: Tensor) -> Tensor:
        """(n, decisions) The log odds of a defect."""
        logits: Tensor = self.head(top).float()
        if not self.task.exclusive:
            return logits
        if self.options.normal is None:
            # Every class is a defect, so what counts is how clearly any one shows.
            return logits.amax(1, keepdim=True) - logits.mean(1, keepdim=True)
        normal = self.study.classes.index(self.options.normal)
        return (logits[:, self.defects].logsumexp(1) - logits[:, normal])[:, None]

    def pool(self, top: Tensor, counts: Sequence[int]) -> Tensor:
        """(examples, decisions, width) Frames weigh by their odds of showing a defect.

        A plain mean would drown a defect that shows in three frames of fifty.
        """
        if len(top) == len(counts):
            return top[:, None].expand(-1, self.decisions, -1)
        odds = self.abnormality(top).detach().split(list(counts))
        clips = zip(top.split(list(counts)), odds, strict=True)
        return torch.stack([each.softmax(0).T @ clip for clip, each in clips]).float()

    def forward(self, frames: Tensor, counts: Sequence[int]) -> Tensor:
        return self.logits_and_log_sigma(frames, counts)[0]

    def logits_and_log_sigma(self, frames: Tensor, counts: Sequence[int]) -> tuple[Tensor, Tensor]:
        """(n, classes) and (n, decisions)"""
        pooled = self.dropout(self.pool(self.run_backbone(frames), counts))
        log_sigma = LOG_SIGMA_LIMIT * torch.tanh(_read_by(self.sigma, pooled) / LOG_SIGMA_LIMIT)
        return _read_by(self.head, pooled), log_sigma

    def logits(self, features: Tensor) -> Tensor:
        """With dropout off."""
        tops = features[:, : -self.layout.embedding_width]
        return _read_by(self.head, tops.unflatten(1, (self.decisions, -1)))

    def features(self, frames: Tensor, counts: Sequence[int]) -> Tensor:
        """Each decision's input to the head, and then the embedding."""
        per_frame, width = super().features(frames, [1] * len(frames)), self.head.in_features
        pooled = self.pool(per_frame[:, :width], counts).flatten(1)
        return torch.cat([pooled, by_example(per_frame[:, width:], counts)], dim=1)

    @property
    def feature_width(self) -> int:
        return self.decisions * self.head.in_features + self.layout.embedding_width

    def outputs(self, features: NDArray[np.float32], temperature: float) -> Outputs:
        """The prediction is the MC-dropout passes' mean, and the uncertainty their variance."""
        width = self.head.in_features
        tops, embeddings = np.split(features, [self.decisions * width], axis=1)
        pooled = tops.reshape(len(tops), self.decisions, width).swapaxes(0, 1)
        weight, bias = (each.detach().cpu().double().numpy() for each in self.head.parameters())
        thinned = weight[:, :, None] * dropout_masks(self.options.passes, width).T
        passes = (pooled @ thinned).transpose(1, 2, 0) + bias
        logits, uncertainty = mean_and_variance(passes, temperature, self.task)
        return Outputs(logits, embeddings, uncertainty)

    def by_frame(self, frames: Tensor) -> Tensor:
        return self.run_backbone(frames)

    def likeness(self, by_frame: Tensor, defect: int) -> Tensor:
        """If too few patients had the defect for a prototype, its log odds."""
        if (prototype := self.prototypes[defect]).any():
            distances: Tensor = (by_frame - prototype).norm(dim=1)
            return -distances
        return self.tensor_task.log_odds(self.head(by_frame))[:, defect]


def _read_by(head: Head, pooled: Tensor) -> Tensor:
    """Each of the head's outputs reads its own decision's features."""
    return (pooled * head.weight).sum(-1) + head.bias

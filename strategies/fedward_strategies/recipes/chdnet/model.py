"""A classifier with a feedback cell and a learned variance, its prototypes, and a detector."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedward_core.arrays import Pixels
from fedward_core.study.config import Study
from fedward_core.training.data import Outputs
from fedward_strategies.nn import network as standard
from fedward_strategies.nn.augment import as_batch
from fedward_strategies.nn.backbone import Backbone
from fedward_strategies.nn.head import Head
from fedward_strategies.recipes.chdnet.detector import Detector
from fedward_strategies.recipes.chdnet.feedback import FeedbackCell
from fedward_strategies.recipes.chdnet.options import NO_DETECTOR, Options
from fedward_strategies.recipes.chdnet.plan import DETECT
from fedward_strategies.recipes.chdnet.prototypes import PROTOTYPES
from fedward_strategies.recipes.chdnet.uncertainty import (
    LOG_SIGMA_LIMIT,
    dropout_masks,
    mean_and_variance,
)

_FRAMES_AT_ONCE = 32


class Network(standard.Network):
    """A *decision* is the choice of a class, or in a multi-label study each class's yes or no."""

    prototypes: Tensor

    def __init__(self, study: Study, *, fetch_pretrained: bool = False) -> None:
        super().__init__(study, fetch_pretrained=fetch_pretrained)
        self.options = options = Options.of(study)
        self.defects = options.defects(study)
        self._decisions = self.task.questions(len(study.classes))
        width, parts = self.head.in_features, self._parts
        self.sigma = Head(width, self._decisions).requires_grad_(options.learned_variance)
        self.register_buffer(PROTOTYPES, torch.zeros(len(study.classes), width))
        self.cell = FeedbackCell(parts, study, options.feedback) if options.feedback else None
        detects = options.detector != NO_DETECTOR
        self.detector = Detector(study, parts, fetch_pretrained) if detects else None
        self.train()

    def make_backbone(self, fetch_pretrained: bool) -> Backbone:
        self._parts = super().make_backbone(fetch_pretrained)
        return self._parts

    def other_stages(self) -> Mapping[str, Collection[str]]:
        return {DETECT: self.detector.state_dict(prefix="detector.")} if self.detector else {}

    def fresh_parameters(self) -> Iterator[nn.Parameter]:
        # Not the variance: as fast as the head, it would give up on whatever is not yet learnt.
        yield from super().fresh_parameters()
        yield from self.detector.fresh_parameters() if self.detector else ()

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
            return top[:, None].expand(-1, self._decisions, -1)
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
        return _read_by(self.head, tops.unflatten(1, (self._decisions, -1)))

    def features(self, frames: Tensor, counts: Sequence[int]) -> Tensor:
        """Each decision's input to the head, and then the embedding."""
        per_frame, width = super().features(frames, [1] * len(frames)), self.head.in_features
        pooled = self.pool(per_frame[:, :width], counts).flatten(1)
        return torch.cat([pooled, standard.by_example(per_frame[:, width:], counts)], dim=1)

    @property
    def feature_width(self) -> int:
        return self._decisions * self.head.in_features + self.layout.embedding_width

    def outputs(self, features: NDArray[np.float32], temperature: float) -> Outputs:
        """The prediction is the MC-dropout passes' mean, and the uncertainty their variance."""
        width = self.head.in_features
        tops, embeddings = np.split(features, [self._decisions * width], axis=1)
        pooled = tops.reshape(len(tops), self._decisions, width).swapaxes(0, 1)
        weight, bias = (each.detach().cpu().double().numpy() for each in self.head.parameters())
        thinned = weight[:, :, None] * dropout_masks(self.options.passes, width).T
        passes = (pooled @ thinned).transpose(1, 2, 0) + bias
        logits, uncertainty = mean_and_variance(passes, temperature, self.task)
        return Outputs(logits, embeddings, uncertainty)

    @torch.no_grad()
    def frame_features(self, frames: Pixels) -> Tensor:
        """(frames, width) Each frame by itself, whatever mode the network is in."""
        was_training = self.training
        parts = np.split(frames, range(_FRAMES_AT_ONCE, len(frames), _FRAMES_AT_ONCE))
        self.eval()
        top = torch.cat([self.run_backbone(as_batch([part], self.device)[0]) for part in parts])
        self.train(was_training)
        return top

    @torch.no_grad()
    def key_frames(self, top: Tensor, defect: int) -> list[int]:
        """The rows of `top` that are nearest to the defect's prototype, the nearest first.

        If too few patients had the defect for a prototype, those where it is likeliest.
        """
        if (prototype := self.prototypes[defect]).any():
            distances = (top - prototype).norm(dim=1)
        else:
            distances = -self.tensor_task.log_odds(self.head(top))[:, defect]
        nearest: list[int] = distances.argsort(stable=True)[: self.options.key_frames].tolist()
        return nearest


def _read_by(head: Head, pooled: Tensor) -> Tensor:
    """Each of the head's outputs reads its own decision's features."""
    return (pooled * head.weight).sum(-1) + head.bias

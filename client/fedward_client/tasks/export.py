"""The ONNX graph of outlines or a number, and its check against fedward's own prediction."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedward_client.inference.decision_rule import DecisionRule
from fedward_client.inference.export.check import checked_difference
from fedward_client.inference.export.graph import Familiarity, assembled, calls_of, unit_means
from fedward_client.training.features.batches import features_of
from fedward_core.arrays import Integers
from fedward_core.progress import silent
from fedward_core.study.release import Release
from fedward_strategies.recipes import network_of
from fedward_strategies.statistics.baselines import distances
from fedward_strategies.tasks.network import OutlineNetwork
from fedward_strategies.tasks.numbers import beyond_cutoff, log_odds_factor, reach
from fedward_strategies.tasks.outlines import margin_limits
from fedward_strategies.tasks.scoring import maps_of, scale_of


class _Frame(nn.Module):
    """From (size, size, 3) bytes to the logits, flat, and then the embedding."""

    def __init__(self, release: Release) -> None:
        super().__init__()
        self.network = network_of(release.study, release.weights).eval()
        self._width = release.manifest.charter.layout.embedding_width

    def forward(self, pixels: Tensor) -> Tensor:
        frames, network = pixels[None].permute(0, 3, 1, 2).float() / 255, self.network
        if isinstance(network, OutlineNetwork):
            logits, features = network.maps_and_features(frames)
        else:
            logits = network.logits(features := network.features(frames, [1]))
        return torch.cat([logits.flatten(), features[0, -self._width :]])


class _Answers(nn.Module):
    """From (examples, frames, what `_Frame` gives) to the graph's outputs."""

    names: tuple[str, ...]
    width: int

    def __init__(self, release: Release, rule: DecisionRule, frame: _Frame) -> None:
        super().__init__()
        self.study, self.rule, self.calibration = release.study, rule, release.manifest.calibration
        self._familiarity = Familiarity(release)

    def familiarity(self, per_frame: Tensor) -> tuple[Tensor, Tensor]:
        return self._familiarity.forward(per_frame[..., self.width :].mean(dim=1))


class _Outlines(_Answers):
    def __init__(self, release: Release, rule: DecisionRule, frame: _Frame) -> None:
        super().__init__(release, rule, frame)
        self._shape = (len(self.study.classes), self.study.image_size, self.study.image_size)
        self.width = int(np.prod(self._shape))
        # An ejection fraction's threshold is its interval's, and no margin.
        self.names = ("logits", "outline", "distance", "unfamiliar")
        self.names += () if self.study.measure else ("margin",)
        self._limits = torch.tensor(margin_limits(rule.thresholds)).float()[:, None, None]

    def forward(self, per_frame: Tensor) -> tuple[Tensor, ...]:
        logits = per_frame[..., : self.width].unflatten(2, self._shape)
        outline = torch.where(logits.amax(2) > 0, logits.argmax(2) + 1, 0).to(torch.uint8)
        distance, unfamiliar = self.familiarity(per_frame)
        margin = (-logits <= self._limits) | unfamiliar[:, None, None, None, None]
        return (logits, outline, distance, unfamiliar, margin)[: len(self.names)]


class _Number(_Answers):
    width = 1

    def __init__(self, release: Release, rule: DecisionRule, frame: _Frame) -> None:
        super().__init__(release, rule, frame)
        self._scale = scale_of(frame.network)
        self.names = ("value", "low", "high", "distance", "unfamiliar")
        self.names += ("p_positive", "decision") if rule.decision else ()

    def forward(self, per_frame: Tensor, units: Tensor | None = None) -> tuple[Tensor, ...]:
        scale, rule = self._scale, self.rule
        distance, unfamiliar = self.familiarity(per_frame)
        value = scale.centre + scale.spread * per_frame[..., 0].mean(1)
        doubtful = unfamiliar.float()
        if units is not None:
            value, doubtful = unit_means(value, units), unit_means(doubtful, units)
        half = reach(scale, rule.thresholds)
        found = value, value - half, value + half, distance, unfamiliar
        if not (rule.decision and (cutoff := self.study.cutoff)):
            return found
        beyond = cutoff.side * (value - cutoff.number) / scale.spread
        calls = calls_of(beyond, doubtful, rule)
        return *found, (beyond * log_odds_factor(self.calibration)).sigmoid(), calls


def exported(release: Release, rule: DecisionRule) -> tuple[bytes, float, tuple[str, ...], float]:
    """The model, its largest difference from fedward's outputs, notes for its user, and the
    factor that turns the clinical question's thresholds into log odds."""
    frame, study = _Frame(release), release.study
    network, calibration = frame.network, release.manifest.calibration
    draws = isinstance(network, OutlineNetwork)
    answers = (_Outlines if draws else _Number)(release, rule, frame)
    width = answers.width + release.manifest.charter.layout.embedding_width
    content = assembled(release, frame, answers, width, answers.names)

    def expected(clips: NDArray[np.uint8], units: Integers) -> Mapping[str, np.ndarray]:
        outputs = network.outputs(features_of(network, clips.__getitem__, len(clips), silent), 1.0)
        found = {"distance": distances(outputs.embeddings, calibration.scaling)}
        if draws:
            return found | {"logits": np.array([list(maps_of(network, each)) for each in clips])}
        scale, logits = scale_of(network), outputs.logits[:, 0]
        means = np.bincount(units, logits) / np.bincount(units)
        found["value"] = scale.centre + scale.spread * means[units]
        if study.cutoff:
            beyond = beyond_cutoff(found["value"], np.ones(1), scale, study)
            found["p_positive"] = (1 + np.tanh(beyond * log_odds_factor(calibration) / 2)) / 2
        return found

    only_outlines = (
        "The graph gives the ventricle's outlines alone. Finding beats, measuring and the interval "
        "need `fedward predict` or the Python API."
    )
    return (
        content,
        checked_difference(content, study, expected),
        (only_outlines,) if study.measure else rule.notes,
        log_odds_factor(calibration) if study.target else 1.0,
    )

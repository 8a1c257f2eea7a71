"""Builds the ONNX graph: the network traced on one frame, a loop over frames, and the decision.

The loop is ONNX's own, so the network's code need not be traceable at every batch size, and an
example's answer cannot depend on the others.
"""

import logging
import math
import warnings
from typing import Any

import onnx
import torch
from onnx import compose, helper
from torch import Tensor, nn

from fedward_client.inference.decision_rule import DecisionRule
from fedward_client.inference.explanations.maps import in_tensors
from fedward_core.errors import FedwardError
from fedward_core.study.config import Study
from fedward_core.study.release import Release
from fedward_strategies.nn.task import tensor_task_of
from fedward_strategies.recipes import network_of
from fedward_strategies.statistics.baselines import deviations
from fedward_strategies.statistics.conformal import limits_of
from fedward_strategies.statistics.decision import (
    CANNOT_ASSESS,
    NEGATIVE,
    POSITIVE,
    UNDECIDED,
    positive_classes,
)

OPSET = 18
INPUT = "pixels"
UNITS = "unit"
"""A second input, of a graph that pools: (examples,) numbers, equal where the unit is the same."""
OUTPUTS = ("logits", "probabilities", "scores", "in_set", "distance", "unfamiliar", "refer")
DECISION_OUTPUTS = ("p_positive", "decision")
"""If the study asks a question. Each example gets its unit's."""
_BETWEEN = "per_frame"


class _Frame(nn.Module):
    """From (size, size, 3) bytes to the logits and then the embedding.

    Both are linear in the features, so a clip's are the means of its frames'.
    """

    def __init__(self, release: Release, rule: DecisionRule) -> None:
        super().__init__()
        self.shared = network_of(release.study, release.weights)
        own_weights = rule.own.own_weights(release.weights)
        self.own = None if own_weights is None else network_of(release.study, own_weights)
        self._embedding_width = release.manifest.charter.layout.embedding_width
        self._temperature = release.manifest.calibration.temperature
        self._head = in_tensors(rule.own, torch.device("cpu"))

    def forward(self, pixels: Tensor) -> Tensor:
        frames = pixels[None].permute(0, 3, 1, 2).float() / 255
        features = self.shared.features(frames, [1])
        embedding = features[:, -self._embedding_width :]
        if self.own:
            features = self.own.features(frames, [1])
        logits = (self.own or self.shared).logits(features)
        if self._head:
            logits = self._head.logits(logits, features)
        return torch.cat([logits / self._temperature, embedding], dim=1)[0]


class Familiarity(nn.Module):
    """From embeddings to their distances, and which are unfamiliar, as `baselines` has them."""

    def __init__(self, release: Release) -> None:
        super().__init__()
        calibration = release.manifest.calibration
        self._mean = _tensor(calibration.scaling.mean)
        self._deviations = _tensor(deviations(calibration.scaling))
        self._unfamiliar_beyond = calibration.baselines.distance.p99

    def forward(self, embedding: Tensor) -> tuple[Tensor, Tensor]:
        distance = ((embedding - self._mean) / self._deviations).square().mean(dim=1).sqrt()
        return distance, ~(distance <= self._unfamiliar_beyond)


def calls_of(odds: Tensor, doubtful: Tensor, rule: DecisionRule) -> Tensor:
    """What `decision.decided` gives. `doubtful` is the share of a unit that is unfamiliar."""
    assert rule.decision is not None
    of_negative, of_positive = limits_of(rule.decision).tolist()
    calls = torch.where(odds > of_negative, POSITIVE, UNDECIDED)
    calls = torch.where(-odds > of_positive, NEGATIVE, calls)
    return torch.where(doubtful + bool(rule.unfit_reasons) > 0, CANNOT_ASSESS, calls)


class _Decision(nn.Module):
    """From (examples, frames, logits and embedding) to OUTPUTS, as `decisions.decide` does."""

    def __init__(self, release: Release, rule: DecisionRule) -> None:
        super().__init__()
        self._familiarity = Familiarity(release)
        self._classes, self._task = len(release.study.classes), tensor_task_of(release.study)
        self._limits = _tensor(limits_of(rule.thresholds))
        self._rule = rule
        self._positive = positive_classes(release.study)

    def forward(self, per_frame: Tensor, units: Tensor | None = None) -> tuple[Tensor, ...]:
        both = per_frame.mean(dim=1)
        logits, embedding = both[:, : self._classes], both[:, self._classes :]
        probabilities, scores = self._task.probabilities(logits), self._task.scores(logits)
        in_set = scores <= self._limits.view(scores.shape[1:])
        distance, unfamiliar = self._familiarity(embedding)
        refer = (in_set.sum(dim=2) != 1).any(dim=1) | unfamiliar
        sets = logits, probabilities, scores.flatten(1), in_set.flatten(1), distance, unfamiliar
        if not self._rule.decision:
            return *sets, refer
        odds, doubtful = self._task.log_odds_of_any(logits, self._positive), unfamiliar.float()
        if units is not None:
            peak = torch.where(units[:, None] == units, odds, -math.inf).amax(1)
            odds = peak + unit_means((odds - peak).exp(), units).log()
            doubtful = unit_means(doubtful, units)
        calls = calls_of(odds, doubtful, self._rule)
        return *sets, calls != NEGATIVE, odds.sigmoid(), calls


def unit_means(values: Tensor, units: Tensor) -> Tensor:
    """For each example, the mean over its unit. Another unit's NaN does not reach it."""
    together = units[:, None] == units
    total, count = (torch.where(together, v, 0).sum(1) for v in (values, torch.ones_like(values)))
    return total / count


def pools(study: Study) -> bool:
    """An ejection fraction's graph gives outlines alone, each from one frame."""
    return study.unit != "image" and not study.measure


def onnx_model(release: Release, rule: DecisionRule) -> bytes:
    """Its input is (examples, frames, size, size, 3) bytes."""
    width = len(release.study.classes) + release.manifest.charter.layout.embedding_width
    outputs = OUTPUTS + DECISION_OUTPUTS * bool(release.study.positive)
    return assembled(release, _Frame(release, rule), _Decision(release, rule), width, outputs)


def assembled(
    release: Release, frame: nn.Module, answers: nn.Module, width: int, outputs: tuple[str, ...]
) -> bytes:
    """`frame` gives `width` values for one frame, and `answers` reads those of all the frames."""
    study = release.study
    pixels = torch.zeros(study.image_size, study.image_size, 3, dtype=torch.uint8)
    network = compose.add_prefix(_traced(frame, (pixels,)), "frame/")
    by_frame = _looped(network.graph, "frames", "clip", "clip_outputs")
    network.graph.CopyFrom(_looped(by_frame, "examples", INPUT, _BETWEEN))
    inputs = 1 + pools(study)
    decision = _traced(
        answers,
        (torch.zeros(2, 3, width), torch.arange(2))[:inputs],
        input_names=["decided_on", UNITS][:inputs],
        output_names=outputs,
        dynamic_shapes=({0: "examples", 1: "frames"}, {0: "examples"})[:inputs],
    )
    whole = compose.merge_models(
        network, decision, [(_BETWEEN, "decided_on")], name="fedward", doc_string=""
    )
    helper.set_model_props(whole, {"fedward_release": release.manifest.digest()})
    return bytes(whole.SerializeToString())


def _tensor(values: Any) -> Any:
    return torch.tensor(values, dtype=torch.float32)


def _traced(module: nn.Module, inputs: tuple[Tensor, ...], **options: Any) -> onnx.ModelProto:
    # The exporter remarks on its own insides, which no user can act on.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module.eval(),
                inputs,
                dynamo=True,
                opset_version=OPSET,
                verbose=False,
                **options,
            )
    except torch.onnx.OnnxExporterError as error:
        raise FedwardError(
            "PyTorch cannot write this network as ONNX.",
            "Use `fedward predict` or the Python API. --verbose shows the exporter's reason.",
        ) from error
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    graph = model.graph
    # These hold stack traces, with the paths of the machine that exported.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        part.ClearField("metadata_props")
    return model


def _looped(body: onnx.GraphProto, axis: str, given: str, found: str) -> onnx.GraphProto:
    """`body`, which has one input and one output, applied along a new first axis."""

    def longer(name: str, value: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
        kind = value.type.tensor_type
        shape = [each.dim_param or each.dim_value for each in kind.shape.dim]
        return helper.make_tensor_value_info(name, kind.elem_type, [axis, *shape])

    loop = helper.make_node(
        "Scan", [given], [found], f"each_of_{axis}", body=body, num_scan_inputs=1
    )
    inputs, outputs = [longer(given, body.input[0])], [longer(found, body.output[0])]
    return helper.make_graph([loop], axis, inputs, outputs)

"""Runs an exported model in ONNX Runtime beside fedward's own prediction, on made-up images."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from scipy.special import expit

from fedward_client.data.dataset import Dataset
from fedward_client.inference.decision_rule import DecisionRule
from fedward_client.inference.decisions import decide
from fedward_client.inference.export.graph import INPUT, UNITS, pools
from fedward_client.inference.predictor import Predictor
from fedward_core.arrays import Integers
from fedward_core.errors import FedwardError
from fedward_core.study.config import Study
from fedward_core.study.release import Release
from fedward_strategies.statistics.baselines import distances
from fedward_strategies.statistics.decision import unit_log_odds
from fedward_strategies.statistics.task import task_of

TOLERANCE = 2e-3
"""Absolute up to one, and relative beyond. Float32 rounding stays well inside."""
_BATCHES = ((3, 1), (1, 2))
"""Examples and frames: some stills, and a clip."""
_UNITS = np.array([0, 1, 0], np.int64)

Expected = Callable[[NDArray[np.uint8], Integers], Mapping[str, np.ndarray]]
"""Some of the outputs, for (examples, frames, size, size, 3) bytes and each example's unit."""


@dataclass(frozen=True, kw_only=True)
class _MadeUp(Dataset):
    clips: NDArray[np.uint8]

    def pixels(self, index: int) -> NDArray[np.uint8]:
        return np.asarray(self.clips[index])


def largest_difference(model: bytes, release: Release, rule: DecisionRule) -> float:
    """Between ONNX Runtime's outputs and fedward's. Past the tolerance, it raises an error."""
    predictor, manifest, study = Predictor(release, rule.own), release.manifest, release.study

    def expected(clips: NDArray[np.uint8], units: Integers) -> Mapping[str, np.ndarray]:
        made_up = _MadeUp((), (), Path(), clips=clips)
        _, outputs = predictor.shared_and_own(made_up, range(len(clips)))
        found = {
            "logits": outputs.logits,
            "probabilities": decide(outputs, manifest, rule.thresholds).probabilities,
            "scores": task_of(study).scores(outputs.logits),
            "distance": distances(outputs.embeddings, manifest.calibration.scaling),
        }
        if study.positive:
            found["p_positive"] = expit(unit_log_odds(outputs.logits, units, study))[units]
        return found

    return checked_difference(model, study, expected)


def checked_difference(model: bytes, study: Study, expected: Expected) -> float:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    random, differences = np.random.default_rng(0), []
    for shape in _BATCHES:
        noise = random.normal(size=(*shape, study.image_size, study.image_size, 3))
        smooth = gaussian_filter(noise, 2, axes=(2, 3))
        clips = (100 + 50 * smooth / smooth.std()).clip(0, 255).astype(np.uint8)
        units = _UNITS[: len(clips)] if pools(study) else np.arange(len(clips))
        wanted = expected(clips, units)
        found = session.run(list(wanted), {INPUT: clips} | ({UNITS: units} if pools(study) else {}))
        differences += [
            np.max(np.abs(theirs - ours) / np.maximum(np.abs(ours), 1))
            for theirs, ours in zip(found, wanted.values(), strict=True)
        ]
    largest = float(np.max(differences))
    if not largest <= TOLERANCE:
        raise FedwardError(
            f"In ONNX Runtime the model's outputs differ from fedward's by {largest:.2g}, where "
            f"{TOLERANCE} is allowed, so nothing was written.",
            "Use `fedward predict` or the Python API, and report the network's name.",
        )
    return largest

"""From a model's outputs to what a clinician is told: a prediction set, or "refer"."""

from dataclasses import dataclass

from fedward_core.local import Flags, Floats, Outputs
from fedward_core.release import Manifest, Thresholds
from fedward_strategies.baselines import measures
from fedward_strategies.conformal import prediction_sets, set_sizes
from fedward_strategies.scores import probabilities


@dataclass(frozen=True)
class Decisions:
    probabilities: Floats
    """(n, classes)"""
    sets: Flags
    """(n, outcomes)"""
    unfamiliar: Flags
    """(n,) Further from the training images than 99% of the federation's own are."""
    referred: Flags
    """(n, decisions) One decision an example, or one a class in a multi-label study."""


def decide(outputs: Outputs, manifest: Manifest, thresholds: Thresholds) -> Decisions:
    multi_label = manifest.charter.study.multi_label
    calibration = manifest.calibration
    sets = prediction_sets(outputs.logits, thresholds, multi_label)
    distance = measures(outputs, calibration.scaling, multi_label)["distance"]
    unfamiliar = distance > calibration.baselines.distance.p99
    referred = (set_sizes(sets, multi_label) != 1) | unfamiliar[:, None]
    return Decisions(probabilities(outputs.logits, multi_label), sets, unfamiliar, referred)

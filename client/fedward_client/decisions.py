"""From a model's outputs to what a clinician is told: a prediction set, or "refer"."""

from dataclasses import dataclass

from fedward_core.local import Flags, Floats, Outputs
from fedward_core.release import Manifest, Thresholds
from fedward_strategies.baselines import distances
from fedward_strategies.conformal import prediction_sets, referrals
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


def unfamiliar_among(outputs: Outputs, manifest: Manifest) -> Flags:
    calibration = manifest.calibration
    return distances(outputs.embeddings, calibration.scaling) > calibration.baselines.distance.p99


def decide(outputs: Outputs, manifest: Manifest, thresholds: Thresholds) -> Decisions:
    multi_label = manifest.charter.study.multi_label
    sets = prediction_sets(outputs.logits, thresholds, multi_label)
    unfamiliar = unfamiliar_among(outputs, manifest)
    referred = referrals(sets, unfamiliar, multi_label)
    return Decisions(probabilities(outputs.logits, multi_label), sets, unfamiliar, referred)

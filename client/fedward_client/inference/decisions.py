"""From a model's outputs to what a clinician is told: a prediction set, or "refer"."""

from dataclasses import dataclass

from fedward_core.arrays import Flags, Floats
from fedward_core.study.release import Manifest, Thresholds
from fedward_core.training.data import Outputs
from fedward_strategies.statistics.baselines import distances
from fedward_strategies.statistics.conformal import prediction_sets, referrals
from fedward_strategies.statistics.task import task_of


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
    task = task_of(manifest.charter.study)
    sets = prediction_sets(outputs.logits, thresholds, task)
    unfamiliar = unfamiliar_among(outputs, manifest)
    referred = referrals(sets, unfamiliar, task)
    return Decisions(task.probabilities(outputs.logits), sets, unfamiliar, referred)

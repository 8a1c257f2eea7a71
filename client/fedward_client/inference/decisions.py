"""From a model's outputs to what a clinician is told: a prediction set, or "refer"."""

from dataclasses import dataclass

from fedward_core.arrays import Flags, Floats
from fedward_core.study.release import Manifest, Thresholds
from fedward_core.training.data import Outputs
from fedward_strategies.statistics.baselines import unfamiliar_among
from fedward_strategies.statistics.conformal import prediction_sets, referrals
from fedward_strategies.statistics.task import task_of


@dataclass(frozen=True)
class Decisions:
    """The prediction sets of n examples, and which of them go to a clinician."""

    probabilities: Floats
    """(n, classes)"""
    sets: Flags
    """(n, outcomes)"""
    unfamiliar: Flags
    """(n,) Further from the training images than 99% of the federation's own are."""
    referred: Flags
    """(n, decisions) One decision an example, or one a class in a multi-label study."""


def decide(outputs: Outputs, manifest: Manifest, thresholds: Thresholds) -> Decisions:
    task = task_of(manifest.charter.study)
    sets = prediction_sets(outputs.logits, thresholds, task)
    unfamiliar = unfamiliar_among(outputs, manifest.calibration)
    referred = referrals(sets, unfamiliar, task)
    return Decisions(task.probabilities(outputs.logits), sets, unfamiliar, referred)

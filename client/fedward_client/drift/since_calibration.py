"""New patients against the site's calibration patients: the test, and what may explain it."""

import numpy as np

from fedward_client.drift.batch import ScoredBatch
from fedward_client.drift.causes import (
    Cause,
    Quality,
    ScannerShare,
    likely_causes,
    quality_changes,
    scanner_shares,
)
from fedward_client.drift.reference import Reference
from fedward_core.records import Record
from fedward_strategies.drift.budget import Verdict, permutations_for, verdict_of
from fedward_strategies.drift.change import Change, change_between
from fedward_strategies.drift.prevalence import prevalence_fit
from fedward_strategies.drift.sample import Sample, one_image_a_patient
from fedward_strategies.statistics.task import Task


class SinceCalibration(Record):
    """Whether a batch differs from the site's calibration patients, and why it might."""

    verdict: Verdict
    test: Change
    causes: tuple[Cause, ...]
    """Empty unless the test suspects a change."""
    scanners: tuple[ScannerShare, ...]
    qualities: tuple[Quality, ...]


def since_calibration(
    reference: Reference,
    scans: ScoredBatch,
    task: Task,
    looks_per_year: int,
    random: np.random.Generator,
) -> SinceCalibration | None:
    """None if either side has no patient."""
    if not reference.scans.patient_count or not scans.patient_count:
        return None
    rows = one_image_a_patient(reference.scans.patients, random)
    before = reference.scans.take(rows)
    now = scans.take(one_image_a_patient(scans.patients, random))
    old, new = (
        Sample(
            reference.whitening(each.outputs.embeddings),
            task.probabilities(each.outputs.logits),
            each.qualities,
        )
        for each in (before, now)
    )
    change = change_between(old, new, random, permutations_for(looks_per_year))
    verdict = verdict_of(change.p_value, len(old), len(new), looks_per_year)
    scanners = scanner_shares(before, now, reference.known_scanners)
    qualities = quality_changes(before, now)
    causes = []
    if verdict.suspects_change:
        fit = prevalence_fit(old, reference.truth[rows], new, task, random)
        causes = likely_causes(change, scanners, qualities, fit)
    return SinceCalibration(
        verdict=verdict, test=change, causes=causes, scanners=scanners, qualities=qualities
    )

"""What a site is promised about missed disease, in figures and in words."""

import math

from fedward_core.records import Record
from fedward_core.study.release import Manifest
from fedward_strategies.statistics.conformal import patients_needed


class Promise(Record):
    """What a site is promised about missed disease."""

    target: float
    """The study's sensitivity."""
    patients: int
    """The site's positive calibration patients."""
    needed: int
    """How many give the site a threshold of its own."""
    assured: float
    """The sensitivity to expect here, however the site differs from the federation."""
    rules_out: bool
    """False if the patients are too few for any threshold, so that nobody is ruled out."""
    in_words: str


def promise_of(manifest: Manifest, patients: int, rules_out: bool, is_member: bool) -> Promise:
    """`patients` are the site's positive calibration patients."""
    study = manifest.charter.study
    target, disease = study.promised_sensitivity, " or ".join(study.positive)
    needed, assured = patients_needed(target), target
    too_few = (
        f"Calibration patients with {disease} are too few here: have {patients}, need {needed}."
    )
    words = f"On average, at least {100 * target:g}% of patients with {disease} are not ruled out"
    if not rules_out:
        assured, words = 1.0, f"{too_few} So nobody is ruled out."
    elif patients < needed:
        assured = math.floor(100 * target * patients / (patients + 1)) / 100
        otherwise = f"count on only {assured:.0%}" if patients else "nothing is promised"
        words = f"{too_few} {words} if they are like the federation's. If they differ, {otherwise}."
    else:
        words += ", as long as new patients are like this site's calibration patients."
    if rules_out and is_member and study.is_cross_fitted and not manifest.charter.base:
        words += " The figure is approximate, since those patients also trained the model."
    return Promise(
        target=target,
        patients=patients,
        needed=needed,
        assured=assured,
        rules_out=rules_out,
        in_words=words,
    )

"""Sentences about a study that its model card and its TRIPOD+AI checklist both give."""

from fedward_core.report.formatting import listed, stated_percent
from fedward_core.study.charter import Charter
from fedward_core.study.config import Study
from fedward_strategies.shared_results import wording_of


def intended_use(study: Study) -> str:
    where = f"For research at the hospitals that it is calibrated for, on {study.modality} images"
    if words := wording_of(study):
        return f"{where}: a model that {words.aim}, for a clinician to check."
    if study.positive:
        return (
            f"{where}: to sort out each {study.unit_in_words} in which "
            f"{listed(study.positive, 'or', most=100)} can be ruled out, so that clinicians can "
            "give their time to the rest. Every other answer goes to a clinician."
        )
    return (
        f"{where}: to narrow each image down to the classes that cannot be ruled out, and to refer "
        "it to a clinician unless one answer is left."
    )


def output(study: Study) -> str:
    if words := wording_of(study):
        return words.output
    sets = (
        "a probability for each class, and a conformal prediction set whose thresholds give "
        f"{study.guarantee} coverage of {stated_percent(study.confidence)} on calibration patients"
    )
    if not study.positive:
        return f"For each image, {sets}."
    return (
        "Negative, positive, undecided or cannot assess. One threshold keeps "
        f"{stated_percent(study.promised_sensitivity)} of positive calibration patients from being "
        f"ruled out, and another keeps {stated_percent(study.specificity)} of negative ones from "
        f"being called positive. Besides, {sets}."
    )


def method(study: Study) -> str:
    """How the sites' sums trained the model."""
    if study.is_cross_fitted:
        return f"noisy gradient descent on {study.folds} cross-fitted heads"
    return "noisy gradient descent" if study.epsilon or study.folds else study.strategy


def limits(charter: Charter, unfit_reasons: tuple[str, ...] = ()) -> list[str]:
    study, words = charter.study, wording_of(charter.study)
    found = {
        "It is signed as unfit, and gives no confident answer.": bool(unfit_reasons),
        "It was tested on past patients of the hospitals that made it, and not in clinical use or "
        "at any other hospital.": not charter.only_tests,
        "It was tested on past patients of the hospitals named here, and not in clinical use.": (
            charter.only_tests
        ),
        "It knows only its classes. Ruling those out says nothing of any other finding.": not words,
        **dict.fromkeys(words.limits if words else (), True),
        "The promise is an average over patients. It is not made for one patient, or for a "
        "subgroup such as an age or a scanner.": True,
        "The promise is approximate: the same patients trained and calibrated the model, each "
        "scored by a head that had not seen them.": study.is_cross_fitted and not charter.base,
        "The shared thresholds cover the sites' patients taken together, and promise no single "
        "hospital anything.": True,
        "Its probabilities do not allow for a clinic's case mix, so they are not a patient's "
        "risk.": not words or bool(study.positive),
        "The figures hold only for patients and scanners like those that calibrated it.": True,
        "Where a site had no patient id, it counted each examination, or else each file, as one "
        "patient, so one person may be in both training and testing. Each site's own report says "
        "how many.": True,
        "Calipers, text and lines that are found in an image are filled in before the model sees "
        "it. Some may be missed.": study.edition > 1,
    }
    return [sentence for sentence, holds in found.items() if holds]

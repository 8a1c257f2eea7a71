"""What the terms add for a census, a sweep, and a study that starts from a release."""

from fedward_client.home import SiteHome
from fedward_core.protocol.identity import fingerprint
from fedward_core.study.charter import Charter, study_id
from fedward_strategies.consortium.sweep import label_of, settings_of
from fedward_strategies.consortium.tables import setting_in_words


def consortium_terms(home: SiteHome, charter: Charter) -> dict[str, list[str]]:
    """Empty for an ordinary study and for a recalibration."""
    terms, study = {}, charter.study
    if study.census:
        terms["This is a census"] = [
            "It counts the patients that a study with these settings would have, by class. No "
            "model is sent, run or released, and the patients stay eligible for every study."
        ]
    elif study.sweep and not charter.base:
        terms["This is a sweep"] = _sweep(charter)
    if charter.starts_from and not study.census:
        heading = "This tests a release" if charter.only_tests else "This starts from a release"
        terms[heading] = _start(home, charter)
    return terms


def _sweep(charter: Charter) -> list[str]:
    study = charter.study
    settings, sums = settings_of(study), sum(rounds for _, rounds in charter.plan)
    cost = (
        "The settings divide training's share of the epsilon, so the bound covers them all."
        if study.epsilon
        else f"Each has a study's usual noise, so the sums say as much about a training patient as "
        f"those of {len(settings)} studies. The release is one model."
    )
    return [
        f"One approval covers {len(settings)} settings, and at most {sums} sums in all. {cost}",
        *(
            f"{label_of(index)}  {setting_in_words(each.model_dump(include=set(study.sweep)))}"
            for index, each in enumerate(settings)
        ),
        "Validation patients choose one. Only that one is calibrated, tested and released.",
    ]


def _start(home: SiteHome, charter: Charter) -> list[str]:
    start, release = charter.study.start_from, home.earlier_release(charter)
    assert start and release
    signer = release.charter.coordinator
    whose = "this coordinator" if signer == charter.coordinator else "ANOTHER COORDINATOR"
    lines = [
        f"The release is signed by {whose}, {fingerprint(signer)}. Its lineage, newest first:",
        *(
            f"  {study_id(each.charter)}  {each.name!r}, at {', '.join(sorted(each.sites))}"
            for each in start.lineage
        ),
    ]
    if release.unfit_reasons:
        lines.append("That release is UNFIT: " + " ".join(release.unfit_reasons))
    if charter.only_tests:
        lines.append(
            "Nothing is trained or calibrated. Every labelled patient who did not shape the "
            "release tests it, and stays eligible for later studies. The release in use stays so."
        )
    else:
        lines.append(
            "Training goes on from its weights. Patients who trained, validated or calibrated in "
            "those studies may train again, and never calibrate or test the new model."
        )
    return lines

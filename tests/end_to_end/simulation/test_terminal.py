"""What `simulate` and `study status` print of a finished study, with the demo's figures changed."""

import pytest

from fedward.cli.simulate_view import print_site_figures
from fedward.cli.study.figures import print_federation_figures, share
from fedward.simulation.summary import DecisionSummary, Summary
from fedward_core.study.release import DecisionFigures, Estimate, read_release


def changed(record, **fields):
    return record.model_copy(update=fields)


def lines_of(capsys):
    return [" ".join(line.split()) for line in capsys.readouterr().out.strip().splitlines()]


def test_an_unfit_release_says_why_and_the_clinical_figures_follow(demo, capsys):
    manifest = read_release(demo / "release").manifest
    study = changed(manifest.charter.study, positive=("malignant",), sensitivity=0.975)
    known = {"sensitivity": Estimate(value=0.997, low=0.93, high=1, patients=300)}
    decision = DecisionFigures(**dict.fromkeys(DecisionFigures.model_fields) | known)
    print_federation_figures(
        changed(
            manifest,
            charter=changed(manifest.charter, study=study),
            evaluation=changed(manifest.evaluation, decision=decision),
            unfit_reasons=("It is [no] better than chance.",),
        )
    )
    lines = lines_of(capsys)
    assert "UNFIT" in lines[0] and lines[1] == "It is [no] better than chance."
    assert lines[2].startswith("Ruling out malignant")
    assert lines[4:6] == [
        "Disease not ruled out >99% (93% to 100%); the promise is at least 97.5%",
        "Negatives cleared too few",
    ]


def test_a_personalised_auc_never_hides_a_ruined_shared_model(demo, capsys):
    summary = Summary.load(demo / "summary.json")
    site = summary.sites["north"]
    classes = tuple(changed(each, shared=0.5) for each in site.gain.classes)
    site = changed(
        site,
        auc=dict.fromkeys(site.auc, 1.0),
        gain=changed(site.gain, classes=classes, blend=1.0),
        decision=DecisionSummary(auc=1.0, sensitivity=0.96, cleared=0.4, undecided=None),
        unfit_reasons=("Its own reason.",),
    )
    print_site_figures(changed(summary, sites={"north": site}))
    lines = lines_of(capsys)
    assert lines[0].startswith("At north, the model is UNFIT") and lines[1] == "Its own reason."
    assert lines[4:9] == [
        "Disease not ruled out 96%",
        "Negatives cleared 40%",
        "Undecided too few",
        "AUC, normal, shared model 0.50",
        "personalised 1.00",
    ]


@pytest.mark.parametrize(
    ("value", "text"), [(0, "0%"), (0.004, "<1%"), (0.994, "99%"), (0.996, ">99%"), (1, "100%")]
)
def test_a_share_is_never_rounded_to_none_or_all(value, text):
    assert share(value) == text

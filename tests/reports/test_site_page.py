"""A site's report, as its reader meets it in a browser."""

from types import SimpleNamespace

import pytest

from fedward_client.check.shortcuts import Shortcut
from fedward_client.evaluation.decisions import ReaderComparison
from fedward_client.evaluation.diagnosis_judgement import judge
from fedward_core.study.release import Estimate
from fedward_strategies.drift.federation import Grade
from fedward_strategies.statistics.metrics import auc_estimate, wilson
from tests.reports.pages import PROMISE, asking, changed, decision, with_study

CALIPERS = Shortcut(
    feature="overlays", label="stripes", auc=1, text="9 of 9 have calipers.", remedy="Export."
)


@pytest.fixture
def manifest(stored):
    return with_study(asking(stored.manifest()), sensitivity=0.95)


def test_the_first_screen_says_what_a_clinician_asks(stored, manifest, browser):
    paired = ReaderComparison(
        readers=decision((70, 0, 30), (2, 0, 38)),
        model=decision(),
        sensitivity_difference=Estimate(value=0.025, low=-0.03, high=0.08, patients=40),
        cleared_difference=None,
    )
    results = stored.answering(reader=paired, membership=auc_estimate(0.58, 100, 40))
    page = browser.open(stored.site_page(manifest=manifest, results=results))
    assert page.text(".banner.good .headline").startswith("Fit to use here")
    for words in (
        "1 of 40 stripes cases missed",
        "44% of all patients ruled out",
        "16 of 106 definite answers were wrong",
        "the clinicians missed 2 of 40 cases and ruled out 70 of 100 others",
        "94% of those errors were false alarms",
        "Joining took the AUC",
        "The AUC is the chance that",
    ):
        assert words in page.first_screen()
    assert len(page.texts(".hundred > svg circle")) == 100
    assert page.texts(".hundred li")[0] == "1 with the condition, missed"
    assert "an AUC of 0.58" in page.text() and "shared alone" not in page.text().lower()
    assert page.faults() == []


@pytest.mark.parametrize(
    ("results", "headline", "reason"),
    [
        ({"figures": decision(cases=(8, 2, 30))}, "Not fit", "clearly too many stripes cases"),
        ({"unfit_reasons": ("Worse than chance.",)}, "Not fit", "Worse than chance."),
        ({"figures": decision(cases=(0, 1, 3))}, "Not shown", "Have 4, need 10"),
        ({"figures": decision(auc=0.55)}, "Not shown", "not clearly better than guessing"),
        ({"figures": decision(cases=(2, 3, 10))}, "Fit to use here, with", "Chance alone"),
        ({"figures": decision(others=(5, 80, 15))}, "Fit to use here, with", "little work"),
        ({"promise": changed(PROMISE, patients=9)}, "Fit to use here, with", PROMISE.in_words),
        ({"shortcuts": (CALIPERS,)}, "Fit to use here, with", "9 of 9 have calipers. Export."),
        ({"has_patient_ids": False}, "Fit to use here, with", "no patient id"),
        ({"membership": auc_estimate(0.9, 99, 40)}, "Fit to use here, with", "who trained it"),
    ],
)
def test_each_concern_lowers_the_judgement(stored, manifest, results, headline, reason):
    opening = judge(manifest, stored.answering(**results), None).opening()
    assert opening.headline.startswith(headline) and reason in opening.reasons[0]


def test_a_report_is_not_red_where_predict_goes_on_answering(stored):
    results, far = stored.results(), SimpleNamespace(grade=Grade.FAR)
    short = [changed(each, coverage=wilson(0.5, 40)) for each in results.outcomes]
    opening = judge(stored.manifest(), changed(results, outcomes=short), None, far).opening()
    assert opening.headline == "Fit to use here, with care."
    assert all(words in " ".join(opening.reasons) for words in ("are far", "clearly below"))


def test_an_unfit_release_is_red_however_well_the_site_did(stored, manifest, browser):
    unfit = changed(manifest, unfit_reasons=("The sites disagree <b>.",))
    page = browser.open(stored.site_page(manifest=unfit, results=stored.answering()))
    assert "Not fit to use here" in page.text(".banner.bad")
    assert "The sites disagree <b>." in page.first_screen()
    assert page.faults() == []


@pytest.mark.parametrize(
    "study",
    ["chdnet", "fusion", "manet", "mlicp", "triplet", "personalised", "private", "recalibrated"],
)
def test_a_stored_study_of_each_kind_gets_a_judgement_and_fits(stored, study, browser):
    page = browser.open(stored.site_page(study))
    assert "fit to use here" in page.text(".headline").lower()
    assert page.faults() == []


def test_many_classes_with_long_names_fit(stored, browser):
    names = [f"{'Pneumonoultramicroscopic' * 4}{number}" for number in range(14)]
    results, each = stored.results(), stored.results().performance
    confusion = changed(each.confusions[0], answers=names, patients=[[12.5] * 14] * 14)
    results = changed(
        results,
        performance=changed(
            each, confusions=[confusion], classes=[changed(each.classes[0], name=names[0])] * 2
        ),
        classes=[changed(results.classes[0], name=name) for name in names],
        outcomes=[changed(outcome, name=names[0]) for outcome in results.outcomes],
    )
    manifest = with_study(stored.manifest(), name=names[0], classes=(*names[:2],))
    assert browser.open(stored.site_page(manifest=manifest, results=results)).faults() == []

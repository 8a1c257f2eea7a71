"""The study report, and the tables and figures for a paper."""

import csv
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

from fedward.cli.study.report import report
from fedward_core.errors import InputError
from fedward_core.study.splits import Split
from fedward_server.report.account import PatientCounts
from fedward_server.report.opening import study_opening
from fedward_server.report.writing import write_report
from fedward_server.studies.store import Phase
from fedward_strategies.shared_results import SharedResults
from tests.reports.pages import asking, changed, decision, with_study

COUNTS = PatientCounts(patients={Split.TRAIN: 512, Split.VALIDATION: None, Split.TEST: 140})


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def account(stored):
    manifest = with_study(asking(stored.manifest()), sensitivity=0.95)
    return replace(stored.account(), charter=manifest.charter, manifest=manifest, counts=COUNTS)


def sharing(stored, account, results):
    """`results` are by site, and make the roster."""
    charter = changed(account.charter, sites=dict.fromkeys(results, "0" * 64))
    shared = {site: stored.shared(site, account.manifest, each) for site, each in results.items()}
    return replace(account, charter=charter, shared=shared)


def test_the_first_screen_of_thirty_sites_names_the_one_that_is_red(
    stored, account, browser, tmp_path
):
    results = {f"{'university-hospital-' * 3}{n}": stored.answering() for n in range(29)}
    results["west"] = stored.answering(decision(cases=(15, 5, 20)))
    write_report(path := tmp_path / "report.html", sharing(stored, account, results))
    page = browser.open(path)
    headline = page.text(".banner.bad .headline")
    assert headline.startswith("Finished. The model is fit") and headline.endswith(": west.")
    for words in ("west: Not fit to use there. It misses", "0.91 AUC", "AUC gained by joining"):
        assert words in page.first_screen()
    assert len(page.texts("#hospitals td:first-child")) == 30
    assert page.faults() == []


@pytest.mark.parametrize(
    ("status", "manifest", "tone", "words"),
    [
        ({}, {}, "good", "Finished. The model is fit"),
        ({}, {"unfit_reasons": ("It guesses.",)}, "bad", "not fit to use. It guesses."),
        ({}, {"evaluation": None}, "warn", "not shown to be fit"),
        ({"phase": Phase.PARTIAL, "missed": {"east": 2}}, {}, "warn", "east: It was absent from 2"),
        ({"phase": Phase.FAILED, "cause": "Full.", "remedy": "Free."}, None, "bad", "Full. Free."),
    ],
    ids=["complete", "unfit", "untested", "partial", "failed"],
)
def test_each_ending_opens_with_what_happened(
    account, status, manifest, tone, words, browser, tmp_path
):
    manifest = None if manifest is None else changed(account.manifest, **manifest)
    account = replace(account, status=changed(account.status, **status), manifest=manifest)
    write_report(path := tmp_path / "report.html", account)
    assert words in browser.open(path).text(f".banner.{tone}")
    assert browser.faults() == []
    assert (tmp_path / "paper").exists() == bool(manifest)


def test_sites_that_save_no_work_are_named_with_that_reason(stored, account):
    idle = stored.answering(decision(others=(0, 85, 15), cases=(0, 10, 30)))
    opening = study_opening(
        sharing(stored, account, {"a": idle, "b": idle, "c": stored.answering()})
    )
    (reason,) = opening.reasons
    assert reason.startswith("a and b: Fit to use here, with care. It saves little work")


def test_a_site_with_too_few_cases_needs_attention(stored, account):
    results = {"a": stored.answering(), "b": stored.answering(decision(cases=(0, 1, 3)))}
    opening = study_opening(sharing(stored, account, results))
    assert opening.tone == "warn" and opening.headline.endswith("Needing attention: b.")
    assert opening.reasons[0].startswith("b: Not shown to be fit there. There are too few")


def test_a_shared_drift_verdict_asks_for_attention(account):
    assert study_opening(replace(account, drifting=["south"])).headline.endswith(": south.")


@pytest.mark.parametrize("study", ["mlicp", "private", "recalibrated", "unfinished"])
def test_the_command_reports_on_a_stored_study(stored, study, browser, tmp_path, capsys):
    report(stored.coordinator.path, tmp_path, study)
    headline = browser.open(tmp_path / "report.html").text(".headline")
    assert headline.startswith("The study is stopped" if study == "unfinished" else "Finished")
    assert headline in " ".join(capsys.readouterr().out.split())
    assert browser.faults() == []


def test_small_counts_leave_no_trace_in_what_a_site_shares(stored, account):
    def shared(cases, validation):
        patients = stored.results().patients | {Split.VALIDATION: validation}
        results = stored.answering(decision(cases=cases), patients=patients)
        return stored.shared("north", account.manifest, results)

    assert shared((0, 1, 6), 3) == shared((0, 4, 5), 9)
    assert shared((1, 9, 30), 3) != shared((0, 4, 5), 3)
    counts = [each.estimate.patients for each in shared((1, 9, 33), 3).figures if each.estimate]
    assert all(count >= 10 and count % 5 == 0 for count in counts)


def test_what_a_site_shares_does_not_settle_whether_one_case_was_missed(stored, account):
    def sensitivities(cases):
        results, random = stored.answering(decision(cases=cases)), np.random.default_rng(0)
        files = (stored.shared("north", account.manifest, results, random) for _ in range(60))
        found = [f.estimate for each in files for f in each.figures if f.measure == "sensitivity"]
        assert all(each.low <= each.value <= each.high <= 1 for each in found)
        return np.array([each.value for each in found])

    missed, kept = sensitivities((5, 7, 30)), sensitivities((4, 8, 30))
    assert np.mean(np.isin(missed, kept)) > 0.8 and np.mean(np.isin(kept, missed)) > 0.8
    assert (missed.mean(), kept.mean()) == pytest.approx((37 / 42, 38 / 42), abs=0.01)


def test_a_sites_file_has_noise_that_never_changes_and_no_figure_under_epsilon(stored):
    def written(study):
        return SharedResults.load(stored.site_page(study).with_name("results-to-share.json"))

    first = written("frozen")
    assert first == written("frozen")
    assert first.figures != stored.shared("north", stored.manifest(), stored.results()).figures
    private = written("private")
    assert private.headline and not private.figures and not private.patients


def test_a_paper_gets_tables_figures_and_a_checklist(stored, account, tmp_path):
    results = {"north": stored.answering(), "east": stored.answering(decision(cases=(0, 1, 6)))}
    write_report(tmp_path / "report.html", sharing(stored, account, results))
    paper = tmp_path / "paper"
    flow = {row["step"]: row["patients"] for row in rows(paper / "flow.csv")}
    assert flow == {"Training": "512", "Validation": "withheld", "Test": "140"}
    assert [row["Training"] for row in rows(paper / "cohort.csv")] == ["75", "75", "512"]
    found = {
        r["site"]: r["value"] for r in rows(paper / "results.csv") if r["measure"] == "cleared"
    }
    assert found == {"east": "withheld", "north": "0.6", "All sites": "0.6"}
    checklist = {row["item"]: row for row in rows(paper / "tripod-ai.csv")}
    assert len(checklist) == 52 and checklist["17"]["status"] == "for the authors"
    assert "2 hospitals: east and north" in checklist["6a"]["from_the_record"]
    for name in ("flow", "auc", "sensitivity", "cleared", "gain", "reliability"):
        assert ElementTree.parse(paper / f"{name}.svg").getroot().tag.endswith("svg")


def test_a_sites_file_adds_its_row_and_wrong_files_are_all_named(stored, tmp_path):
    ours, theirs = (
        stored.site_page(study).with_name("results-to-share.json") for study in ("frozen", "fedbn")
    )
    report(stored.coordinator.path, tmp_path / "out", "frozen", [ours])
    sites = {row["site"] for row in rows(tmp_path / "out" / "paper" / "results.csv")}
    assert sites == {"north", "All sites"}
    wrong = [theirs, ours.with_name("results.json"), tmp_path / "absent.json"]
    with pytest.raises(InputError) as refusal:
        report(stored.coordinator.path, tmp_path / "other", "frozen", wrong)
    assert all(str(path) in refusal.value.cause for path in wrong)
    with pytest.raises(InputError, match="not an empty folder"):
        report(stored.coordinator.path, tmp_path / "out", "frozen")

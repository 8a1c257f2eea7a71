"""A hospital that took no part in a study takes its release."""

import json
from pathlib import Path

import pytest

import fedward
from fedward.demo.breast_sites import with_new_scanner
from fedward_client.home import SiteHome
from fedward_client.inference.releases import released_study
from tests.support.command import fedward as command
from tests.support.small_study import NORTH, write_pictures

ELSEWHERE = with_new_scanner(NORTH)


def test_a_newcomer_measures_then_calibrates_then_predicts_and_monitors(lesions, tmp_path):
    def images(name, seed, count, hospital=ELSEWHERE):
        return write_pictures(tmp_path / name, seed, count, hospital, 1, words={})

    home, unlabelled, own = tmp_path / "home", images("first", 40, 25), images("own", 41, 90)
    (unlabelled / "labels.csv").unlink()
    first = fedward.calibrate(lesions.release, unlabelled, home=home)
    assert (first.patients, first.labelled_patients, first.results.own_rule) == (25, 0, ())
    assert first.federation.grade != "near"
    assert "No patient here has a label" in first.report.read_text()
    assert home.stat().st_mode & 0o777 == 0o700
    assert fedward.drift(own, home=home).reference_patients == 25

    result = command("calibrate", lesions.release, own, "--home", home, "--json")
    assert result.returncode == 0, result.stderr
    done = json.loads(result.stdout)
    assert (done["labelled_patients"], done["notes"]) == (90, [])
    assert "How far are we from the federation?" in Path(done["report"]).read_text()
    assert 0.7 <= done["results"]["own_rule"][0]["coverage"]["value"] <= 0.95

    later = images("later", 42, 60)
    model = fedward.load(lesions.release, home=home, confidence=0.8)
    assert min(len(row.set) for row in model.predict(later).rows) < 3
    same = fedward.drift(later, home=home)
    assert (same.reference_patients, same.verdict.value) in ((90, "stable"), (90, "watch"))
    assert same.coverage.own.value >= 0.85
    assert fedward.drift(images("changed", 43, 25, NORTH), home=home).verdict == "drift"
    assert fedward.drift(own, home=home).patients_left_out == 90


def test_a_calibration_is_replaced_only_when_asked(findings, tmp_path):
    home, one, other = (
        tmp_path / "home",
        *(write_pictures(tmp_path / f"{n}", n, 12) for n in (44, 45)),
    )
    assert fedward.calibrate(findings.release, one, home=home).federation.grade == "near"
    (stored,) = home.glob("studies/*/calibration.json")
    before = stored.read_bytes()
    fedward.calibrate(findings.release, one, home=home)
    with pytest.raises(fedward.InputError, match="already calibrated"):
        fedward.calibrate(findings.release, other, home=home)
    assert stored.read_bytes() == before
    fedward.calibrate(findings.release, other, home=home, replace=True)
    assert stored.read_bytes() != before


def test_a_further_release_is_not_monitored_though_the_first_was_never_checked(
    lesions, findings, tmp_path
):
    home, folder = tmp_path / "home", write_pictures(tmp_path / "own", 47, 4)
    (folder / "labels.csv").unlink()
    first, _ = (fedward.calibrate(each.release, folder, home=home) for each in (lesions, findings))
    assert released_study(SiteHome(home)).path.name == first.study_id


def test_a_member_and_a_label_that_would_be_lost_are_refused(findings, large, tmp_path):
    folder = write_pictures(tmp_path / "own", 46, 4)
    with pytest.raises(fedward.InputError, match="is a member of this study"):
        fedward.calibrate(findings.release, folder, home=large)
    (folder / "2.png").write_bytes(b"\x89PNG\r\n\x1a\nnot an image")
    with pytest.raises(fedward.InputError, match=r"2\.png"):
        fedward.calibrate(findings.release, folder, home=tmp_path / "home")
    assert not list(tmp_path.glob("home/studies/*"))

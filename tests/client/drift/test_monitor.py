"""Reports on the demo's real finished study."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pydicom
import pytest
from PIL import Image

from fedward.demo.breast_sites import HOSPITALS, with_new_scanner
from fedward_client.drift.history import DriftHistory
from fedward_client.drift.monitor import report_drift
from fedward_client.drift.reference import INDEX_FILE
from fedward_client.drift.withdrawal import forget_patient
from fedward_core.errors import InputError
from fedward_core.files import write_csv
from fedward_strategies.drift.budget import Verdict
from tests.reports.pages import changed, decision
from tests.support.browser import browser
from tests.support.command import fedward, read_rows

NORTH = HOSPITALS["north"]


def with_scanner(**changes):
    return replace(NORTH, scanner=replace(NORTH.scanner, **changes))


def test_the_demo_ends_with_an_alarm_that_names_the_scanner(demo):
    unchanged, changed = (demo / "stdout.txt").read_text().split("New patients at north")[1:3]
    assert re.search("Verdict: (stable|watch)", unchanged)
    assert "Verdict: drift" in changed
    assert "Phantom D, software 9.0" in changed


def test_the_command_prints_the_fixed_json_and_leaves_the_folder_alone(home, make_batch):
    folder = make_batch("replaced", 30, with_new_scanner(NORTH))
    (folder / "broken.png").write_bytes(b"\x89PNG\r\n\x1a\nnot a picture")
    before = {path: path.stat().st_mtime_ns for path in (folder, *folder.iterdir())}
    result = fedward("drift", folder, "--home", home, "--json")
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)
    assert (found["verdict"], found["patients"]) == ("drift", 30)
    assert found["p_value"] <= 0.05 / 12
    assert found["federation"]["grade"] in ("shifted", "far")
    assert found["coverage"] is None
    assert [each["file"] for each in found["skipped"]] == ["broken.png"]
    page = Path(found["report"]).read_text()
    assert page.index("have changed") < page.index("What to do next") < page.index("<h2>")
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}
    assert {path: path.stat().st_mtime_ns for path in (folder, *folder.iterdir())} == before


def test_unchanged_patients_raise_no_alarm_and_their_labels_give_coverage(home, make_batch):
    found = report_drift(make_batch("unchanged", 200, labelled=True), home)
    assert found.verdict in ("stable", "watch")
    assert (found.patients, found.patients_left_out, found.federation.grade) == (200, 0, "near")
    assert not any(each.new or each.gained for each in found.change.scanners)
    assert found.coverage.own.patients == 200
    assert found.coverage.own.value >= 0.88
    assert sum(each.patients for each in found.coverage.outcomes.values()) == 200


def test_eight_patients_are_too_few(home, make_batch):
    found = report_drift(make_batch("small", 8), home)
    assert found.verdict == "too_few"
    assert "have 8, need 20" in found.summary
    assert "Add at least 12 more" in found.report.read_text()


def test_a_gain_change_with_a_new_software_version_names_both(home, make_batch):
    found = report_drift(make_batch("upgraded", 40, with_scanner(gain=1.15, software="2.0")), home)
    assert found.verdict == "drift"
    assert "Phantom A, software 2.0" in found.causes[0].text
    assert "brighter" in found.causes[1].text
    assert not any(cause.kind == "prevalence" for cause in found.causes)


def test_a_new_name_on_unchanged_images_is_mentioned_but_is_no_alarm(home, make_batch):
    found = report_drift(make_batch("renamed", 20, with_scanner(software="1.1")), home)
    assert found.verdict != "drift"
    assert "Phantom A, software 1.1" in found.report.read_text().split("<h2>")[0]


def test_more_disease_is_called_consistent_with_a_prevalence_change(home, make_batch):
    found = report_drift(make_batch("sicker", 80, replace(NORTH, case_mix=(0.1, 0.1, 0.8))), home)
    assert found.verdict == "drift"
    assert "consistent with a prevalence change" in found.causes[0].text


def test_labels_that_the_sets_miss_head_the_report(home, make_batch):
    folder = make_batch("missed", 25, replace(NORTH, case_mix=(1, 0, 0)))
    rows = [(path.name, "malignant") for path in folder.iterdir()]
    write_csv(folder / "labels.csv", ("file", "label"), rows)
    found = report_drift(folder, home)
    assert found.coverage.short == ["malignant"]
    assert found.promise_failed and "Carry on" not in " ".join(found.next_steps)
    assert DriftHistory(found.report.parents[1]).all()[-1].promise_failed
    page = browser().open(found.report)
    assert page.text(".banner.bad .headline") == "Promise failed."
    assert "below the 95% target for malignant" in page.first_screen()
    assert page.faults() == []


def test_unchanged_images_do_not_hide_missed_disease(home, make_batch):
    found = report_drift(make_batch("fine", 2, labelled=True), home)
    fine = {"outcomes": {}, "decision": decision(), "sensitivity_target": 0.95}
    for figures, headline in (
        (decision(), "Stable"),
        (decision(cases=(9, 1, 30)), "Promise failed"),
    ):
        coverage = changed(found.coverage, **fine | {"decision": figures})
        stable = changed(found, verdict=Verdict.STABLE, coverage=coverage)
        assert stable.headline == headline
    assert stable.summary.startswith("The labels show that too much disease is missed")
    assert stable.next_steps[0].startswith("Have a clinician read every image")


def test_earlier_images_show_without_the_cache_and_go_with_their_patient(
    home, drift_folder, make_batch
):
    report = report_drift(make_batch("new", 4), home).report
    earlier = browser().open(report).texts("#earlier figcaption b")
    splits = {row["file"]: row for row in read_rows(home / "splits.csv")}
    assert len(earlier) == len(browser().texts("#recent img")) == 3
    assert "test" not in {splits[file]["split"] for file in earlier}
    forget_patient(drift_folder, splits[earlier[0]]["patient"])
    assert browser().open(report).texts("#earlier figcaption b") == earlier[1:]


def test_the_same_pictures_renamed_and_labelled_are_no_new_check(home, drift_folder, make_batch):
    folder = make_batch("again", 22)
    first = report_drift(folder, home)
    for number, path in enumerate(sorted(folder.iterdir(), reverse=True)):
        path.rename(folder / f"{number}.dcm")
    write_csv(folder / "labels.csv", ("file", "label"), [("3.dcm", "benign")])
    second = report_drift(folder, home, looks_per_year=1)
    assert (first.repeated, second.repeated) == (False, True)
    assert (second.change, second.budget, second.report) == (
        first.change,
        first.budget,
        first.report,
    )
    assert second.coverage.own.patients == 1
    assert len(DriftHistory(drift_folder).all()) == 1


def test_the_plan_is_remembered_and_exceeding_it_is_said(home, make_batch):
    first = report_drift(make_batch("january", 3), home, looks_per_year=1)
    second = report_drift(make_batch("february", 3), home)
    assert (first.budget.exceeded, second.budget.exceeded) == (False, True)
    assert "check 2 of 1" in second.next_steps[-1]
    assert "january" in second.report.read_text()
    assert browser().open(second.report).faults() == []


def test_known_patients_are_left_out_by_id_and_by_picture(demo, home, make_batch):
    source, folder = demo / "synthetic-data" / "north", make_batch("mixed", 4)
    rows = {row["split"]: row for row in read_rows(home / "splits.csv")}
    returning = pydicom.dcmread(folder / "synthetic-0000.dcm")
    returning.PatientID = rows["validation"]["patient"]
    returning.save_as(folder / "synthetic-0000.dcm")
    for split, name in (("train", "copied.png"), ("calibration", "saved-again.jpg")):
        pixels = pydicom.dcmread(source / rows[split]["file"]).pixel_array
        Image.fromarray(pixels).save(folder / name, quality=95)
    shutil.copy(source / rows["test"]["file"], folder / "held-out.dcm")
    found = report_drift(folder, home)
    assert found.patients_left_out == 3
    kept = {"held-out.dcm", *(f"synthetic-000{number}.dcm" for number in (1, 2, 3))}
    assert {each.file for each in found.unusual} == kept


def test_a_folder_of_known_patients_alone_is_too_few_and_spends_nothing(demo, home, tmp_path):
    file = next(row["file"] for row in read_rows(home / "splits.csv") if row["split"] == "train")
    (tmp_path / "old").mkdir()
    shutil.copy(demo / "synthetic-data" / "north" / file, tmp_path / "old")
    found = report_drift(tmp_path / "old", home)
    assert (found.verdict, found.p_value, found.budget.looks) == ("too_few", None, 0)
    assert "have 0, need 20" in found.report.read_text()


def test_the_odd_image_is_shown_first_and_its_names_stay_text(home, make_batch):
    folder = make_batch("odd", 10)
    odd = make_batch("other", 1, with_scanner(model="<script>", gain=2, noise=0.2))
    shutil.move(odd / "synthetic-0000.dcm", folder / '"><img src=x>\udcff.dcm')
    found = report_drift(folder, home)
    assert found.unusual[0].file == '"><img src=x>\\udcff.dcm'
    page = found.report.read_text()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert "<img src=x>" not in page


def test_bad_input_names_its_cause_and_records_no_check(home, drift_folder, make_batch, tmp_path):
    folder = make_batch("fine", 1)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "notes.txt").write_text("no image")
    for arguments, cause in (
        ((tmp_path / "absent", home), "does not exist"),
        ((folder / "synthetic-0000.dcm", home), "is not a folder"),
        ((tmp_path / "notes", home), "no usable image"),
        ((tmp_path, home), "never written to"),
        ((folder, tmp_path / "notes"), "is not a site's home"),
        ((folder, home, 0), "cannot be planned"),
    ):
        with pytest.raises(InputError, match=cause):
            report_drift(*arguments)
    assert not DriftHistory(drift_folder).all()


@pytest.mark.parametrize("fault", ["is missing", "is damaged", "another release"])
def test_a_reference_that_is_not_the_releases_is_refused(home, drift_folder, make_batch, fault):
    index, arrays = drift_folder / INDEX_FILE, next(drift_folder.glob("*.safetensors"))
    if fault == "is missing":
        arrays.unlink()
    elif fault == "is damaged":
        arrays.write_bytes(arrays.read_bytes()[:-4] + b"oops")
    else:
        index.write_text(json.dumps(json.loads(index.read_text()) | {"release": "0" * 64}))
    with pytest.raises(InputError, match=fault):
        report_drift(make_batch("fine", 1), home)

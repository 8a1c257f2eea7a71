"""A real multi-label study of plain pictures, with no DICOM and at first no patient ids."""

import shutil

from fedward.demo.breast_sites import with_new_scanner
from fedward_client.drift.monitor import report_drift
from fedward_client.drift.reference import Rows
from tests.support.small_study import NORTH, write_pictures


def test_new_pictures_under_old_file_names_are_new_patients(findings, tmp_path):
    found = report_drift(write_pictures(tmp_path / "next", 10, 30), findings.site("large").path)
    assert found.verdict in ("stable", "watch")
    assert (found.patients, found.patients_left_out, found.images_without_patient_id) == (30, 0, 30)
    outcomes = found.coverage.outcomes
    assert outcomes["mass"].patients + outcomes["no mass"].patients == 30
    assert "<b>shadow</b>" not in found.report.read_text()


def test_without_a_scanners_name_the_pictures_themselves_give_the_cause(findings, tmp_path):
    folder = write_pictures(tmp_path / "next", 11, 30, with_new_scanner(NORTH))
    found = report_drift(folder, findings.site("large").path)
    assert found.verdict == "drift"
    assert "brighter" in found.causes[0].text


def test_many_images_of_few_patients_are_too_few(findings, tmp_path):
    folder = write_pictures(tmp_path / "next", 12, 30, images_a_patient=10)
    found = report_drift(folder, findings.site("large").path)
    assert (found.verdict, found.patients, found.images) == ("too_few", 3, 30)


def test_a_site_with_few_calibration_patients_is_told_so(findings, tmp_path):
    home = shutil.copytree(findings.site("small").path, tmp_path / "home")
    (folder,) = home.glob("studies/*/drift")
    rows = Rows.load(folder)
    rows.keeping([row < 15 for row in range(len(rows.entries))]).save(folder)
    found = report_drift(write_pictures(tmp_path / "next", 13, 25), home)
    assert found.verdict == "too_few"
    assert "too few calibration patients" in found.summary

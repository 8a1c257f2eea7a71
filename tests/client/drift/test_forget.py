import numpy as np
import pytest

from fedward_client.drift.monitor import report_drift
from fedward_client.drift.reference import Rows, load_reference
from fedward_client.drift.withdrawal import Forgotten, forget_patient
from fedward_core.study.release import read_release
from tests.support.small_study import write_pictures


@pytest.mark.parametrize("split", ["train", "calibration"])
def test_nothing_of_a_forgotten_patient_stays_in_the_reference(findings, large, split):
    (folder,) = large.glob("studies/*/drift")
    manifest = read_release(findings.release).manifest
    rows, before = Rows.load(folder), load_reference(folder, manifest)
    row = next(row for row, entry in enumerate(rows.entries) if entry.split == split)
    patient = rows.entries[row].patient
    traces = (
        rows.arrays["embeddings"][row].tobytes(),
        rows.entries[row].picture.pixel_hash.encode(),
        f'"{patient}"'.encode(),
    )

    def stored():
        content = b"".join(path.read_bytes() for path in folder.iterdir())
        return [trace in content for trace in traces]

    assert all(stored())
    assert forget_patient(folder, patient) == Forgotten(1, ())
    assert not any(stored())
    after = load_reference(folder, manifest)
    assert before.scans.patient_count - after.scans.patient_count == (split == "calibration")
    assert np.array_equal(before.whitening.mean, after.whitening.mean) == (split != "train")
    assert forget_patient(folder, patient) == Forgotten(0, ())


def test_a_forgotten_patients_picture_and_file_names_leave_the_pages(large, tmp_path):
    batch = write_pictures(tmp_path / "next", 20, 3, images_a_patient=1)
    for name in ("p20-1_left.png", "p20-11_left.png"):
        (batch / name).write_bytes(b"\x89PNG\r\n\x1a\nnot a picture")
    page = report_drift(batch, large).report
    assert forget_patient(page.parents[1], "p20-1") == Forgotten(0, (page,))
    text = page.read_text()
    assert text.split("<h2>The most unusual")[1].count("data:image/png") == 2
    new = text.split('id="recent"')[1]
    shown = {name for name in (each.name for each in batch.iterdir()) if f">{name}<" in new}
    assert shown == {"0.png", "2.png", "p20-11_left.png"}


def test_a_study_that_has_no_reference_yet_is_left_alone(tmp_path):
    assert forget_patient(tmp_path / "drift", "p1") == Forgotten(0, ())
    assert not (tmp_path / "drift").exists()

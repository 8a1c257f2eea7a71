"""`fedward pacs` as a hospital runs it: its own process, the demo's release, and a real PACS."""

import shutil
import subprocess
import sys
from collections import defaultdict

import pydicom
import pytest
from PIL import Image

import fedward
from tests.end_to_end.pacs import with_orthanc
from tests.support.dicom_peers import image, values_of
from tests.support.dicom_tools import dsrdump, needs_dicom_tools, validator_errors

ALONE = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@needs_dicom_tools
@pytest.mark.skipif(not with_orthanc.ORTHANC.exists(), reason="Orthanc is not installed")
def test_orthanc_sends_examinations_and_stores_valid_results(demo, tmp_path):
    if subprocess.run([*ALONE, "true"], capture_output=True).returncode:
        pytest.skip("Orthanc needs a network namespace, to keep it off the network")
    home = shutil.copytree(demo / "sites" / "north", tmp_path / "home")
    sent = [image(1, 1), image(1, 2), image(2), image(3, Modality="CT")]
    sent[2].compress(pydicom.uid.JPEGLSLossless, generate_instance_uid=False)
    (tmp_path / "sent").mkdir()
    for each in sent:
        each.save_as(tmp_path / "sent" / each.SOPInstanceUID, enforce_file_format=True)
    scenario = [sys.executable, "-m", with_orthanc.__name__, demo / "release", home, tmp_path, "3"]
    done = subprocess.run([*ALONE, *scenario], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "MRN" not in done.stderr and "Traceback" not in done.stderr

    studies = defaultdict(list)
    for held in map(pydicom.dcmread, (tmp_path / "held").iterdir()):
        if held.Manufacturer == "fedward":
            studies[held.PatientID, held.StudyInstanceUID].append(held)
    assert studies.keys() == {(each.PatientID, each.StudyInstanceUID) for each in sent}
    reports = {}
    for (patient, _), results in studies.items():
        summary, reports[patient] = sorted(results, key=lambda each: each.Modality)
        assert [validator_errors(each.filename) for each in results] == [[], []]
        assert "Research output" in dsrdump(reports[patient].filename)
        shown = tmp_path / f"{patient}.png"
        subprocess.run(["dcmj2pnm", "+on", summary.filename, shown], check=True)
        assert Image.open(shown).size == (summary.Columns, summary.Rows)

    assert values_of(reports["MRN-3"], "Decision") == ["cannot assess"]
    assert len(values_of(reports["MRN-1"], "Source of Measurement")) == 2
    model = fedward.load(demo / "release", home=home)
    (row,) = model.predict(tmp_path / "sent" / sent[2].SOPInstanceUID).rows
    question = f"Probability of {' or '.join(model.study.positive)}"
    expected = [] if row.decision == "cannot assess" else [row.p_positive]
    assert values_of(reports["MRN-2"], "Decision") == [row.decision]
    assert values_of(reports["MRN-2"], question) == pytest.approx(expected, abs=1e-4)

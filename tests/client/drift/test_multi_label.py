"""A real multi-label study of plain pictures, with no DICOM and at first no patient ids."""

from contextlib import ExitStack, closing

import numpy as np
import pytest
from PIL import Image

from fedward.demo.hospitals import HOSPITALS, with_new_scanner
from fedward.demo.phantom import CLASSES, picture
from fedward.simulation.layout import Output
from fedward.simulation.prepare import prepare
from fedward_client.drift.monitor import report_drift
from fedward_client.home import DataSource
from fedward_client.local_work import LocalWork
from fedward_client.site import Site
from fedward_core.files import write_csv
from fedward_core.progress import silent
from fedward_core.study import Study
from fedward_server.study_run import run_study

NORTH = HOSPITALS["north"]
STUDY = Study(
    name="findings",
    modality="ultrasound",
    classes=("mass", "<b>shadow</b>"),
    multi_label=True,
    model="test_resnet",
    pretrained=False,
    image_size=32,
    rounds=1,
)
FINDINGS = {"normal": "none", "benign": "mass", "malignant": "mass|<b>shadow</b>"}


def write_pictures(folder, seed, count, hospital=NORTH, images_a_patient=None):
    random, rows = np.random.default_rng(seed), []
    folder.mkdir()
    for number in range(count):
        label = random.choice(CLASSES)
        Image.fromarray(picture(label, hospital.scanner, random)).save(folder / f"{number}.png")
        patient = f"p{number // images_a_patient}" if images_a_patient else ""
        rows.append((f"{number}.png", FINDINGS[label], patient))
    write_csv(folder / "labels.csv", ("file", "label", "patient"), rows)
    return folder


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    root = tmp_path_factory.mktemp("findings")
    sizes = {"large": 150, "small": 30, "third": 30}
    sources = {
        name: DataSource(folder=write_pictures(root / name, seed, sizes[name]))
        for seed, name in enumerate(sizes)
    }
    output = Output(root / "out")
    charter = prepare(STUDY, sources, output, silent)
    with ExitStack() as stack:
        sites = {n: stack.enter_context(closing(Site(output.site(n), LocalWork))) for n in sizes}

        def exchange(packets):
            return ((name, sites[name].gate.answer(packet)) for name, packet in packets.items())

        run_study(output.coordinator, charter, exchange, output.release, lambda *_: None)
    return output


def test_new_pictures_under_old_file_names_are_new_patients(output, tmp_path):
    found = report_drift(write_pictures(tmp_path / "next", 10, 30), output.site("large").path)
    assert found.verdict in ("stable", "watch")
    assert (found.patients, found.patients_left_out, found.images_without_patient_id) == (30, 0, 30)
    outcomes = found.coverage.outcomes
    assert outcomes["mass"].patients + outcomes["no mass"].patients == 30
    assert "<b>shadow</b>" not in found.report.read_text()


def test_without_a_scanners_name_the_pictures_themselves_give_the_cause(output, tmp_path):
    folder = write_pictures(tmp_path / "next", 11, 30, with_new_scanner(NORTH))
    found = report_drift(folder, output.site("large").path)
    assert found.verdict == "drift"
    assert "brighter" in found.causes[0].text


def test_many_images_of_few_patients_are_too_few(output, tmp_path):
    folder = write_pictures(tmp_path / "next", 12, 30, images_a_patient=10)
    found = report_drift(folder, output.site("large").path)
    assert (found.verdict, found.patients, found.images) == ("too_few", 3, 30)


def test_a_site_with_few_calibration_patients_is_told_so(output, tmp_path):
    found = report_drift(write_pictures(tmp_path / "next", 13, 25), output.site("small").path)
    assert found.verdict == "too_few"
    assert "too few calibration patients" in found.summary

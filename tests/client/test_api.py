"""The Python API, on real finished studies."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest
from PIL import Image

import fedward
from fedward_client.calibration.site import SiteCalibration
from fedward_client.evaluation.results import SiteResults
from fedward_client.inference.decision_rule import rule_for
from fedward_client.inference.predictor import Predictor
from fedward_client.training.personalisation import Personalisation
from fedward_core.study.release import Level, read_release
from fedward_core.training.data import Labels
from tests.client.data.loading import load_inputs
from tests.support.command import read_rows
from tests.support.small_study import write_pictures


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    folder = write_pictures(tmp_path_factory.mktemp("api") / "scans", 30, 20, words={})
    with av.open(folder / "loop.mp4", "w") as clip:
        frames = [Image.open(folder / f"{number}.png").convert("RGB") for number in range(5)]
        stream = clip.add_stream("mpeg4", 10, width=frames[0].width, height=frames[0].height)
        for frame in (*map(av.VideoFrame.from_image, frames), None):
            clip.mux(stream.encode(frame))
    (folder / "notes.txt").write_text("Scanned on Monday.")
    return folder


def test_importing_it_loads_nothing_heavy():
    code = "import sys, fedward; sys.exit(bool({'numpy', 'torch'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    assert all(getattr(fedward, name) for name in fedward.__all__)


def test_the_same_file_gives_the_same_bits_whatever_else_is_predicted(lesions, scans):
    model = fedward.load(str(lesions.release), home=lesions.site("large").path)
    together = model.predict(scans)
    assert [skip.file for skip in together.skipped] == [str(scans / "notes.txt")]
    rows = {row.file: row for row in together.rows}
    assert len({row.probabilities["benign"] for row in rows.values()}) == 21
    files = [str(scans / name) for name in ("7.png", "loop.mp4", "0.png")]
    with ThreadPoolExecutor() as pool:
        alone = [each.rows[0] for each in pool.map(model.predict, files)]
    assert alone == model.predict(*files).rows == [rows[file] for file in files]
    assert model.pixels(scans / "loop.mp4").shape == (5, 32, 32, 3)


def test_a_twin_has_its_own_networks_and_the_same_answers(lesions, scans, tmp_path):
    release = read_release(lesions.release)
    places = np.arange(100)
    first = Predictor(release, Personalisation(None, places, release.weights[places] + 0.1))
    twin = first.twin()
    assert twin.own_network is not first.own_network
    assert twin.own_network.head.weight is first.own_network.head.weight
    dataset = load_inputs([scans / "0.png"], release.manifest.preprocessing, tmp_path)
    (shared, own), (twins_shared, twins_own) = (
        p.shared_and_own(dataset, [0]) for p in (first, twin)
    )
    assert shared.logits.tolist() == twins_shared.logits.tolist() != own.logits.tolist()
    assert own.logits.tolist() == twins_own.logits.tolist()


def test_another_kind_of_image_is_unfamiliar_and_referred(lesions, tmp_path):
    colours = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    Image.fromarray(colours).resize((128, 128)).save(tmp_path / "other.png")
    (row,) = fedward.load(lesions.release, confidence=0.8).predict(tmp_path / "other.png").rows
    assert row.unfamiliar and row.refer


def test_predictions_are_those_that_the_sites_results_count(lesions):
    home, data = lesions.site("large"), lesions.release.parents[1] / "large"
    (folder,) = home.studies()
    labels = {row["file"]: row["label"] for row in read_rows(data / "labels.csv")}
    files = [row["file"] for row in read_rows(home.splits) if row["split"] == "test"]
    model = fedward.load(lesions.release, home=home.path, confidence=0.8)
    rows = model.predict(*(data / file for file in files)).rows
    counted = SiteResults.load(folder.results).at(0.8)
    held = [labels[file] in row.set for file, row in zip(files, rows, strict=True)]
    assert counted.coverage.value == pytest.approx(np.mean(held))
    assert counted.referral.value == pytest.approx(np.mean([row.refer for row in rows]))


def test_strict_mode_rules_out_no_class_that_the_site_has_too_few_of(lesions, scans):
    usual, strict = (
        fedward.load(lesions.release, home=lesions.site("small").path, confidence=0.8, strict=each)
        for each in (False, True)
    )
    assert any("need 4), so the coverage promised is" in note for note in usual.notes)
    assert all(note.endswith("always in the set.") for note in strict.notes)
    assert {row.set for row in strict.predict(scans).rows} == {strict.study.classes}


@pytest.mark.parametrize(
    ("patients", "strict", "note"),
    [
        (0, False, "(have 0, need 19), so no coverage is promised here."),
        (18, False, "(have 18, need 19), so the coverage promised is 94.7%."),
        (18, True, "(have 18, need 19), so it is always in the set."),
        (19, True, None),
    ],
)
def test_ten_images_each_count_as_one_patient_and_the_need_is_said(
    lesions, tmp_path, patients, strict, note
):
    (folder,) = lesions.site("large").studies()
    place = shutil.copytree(folder.release, tmp_path / "studies" / folder.path.name / "release")
    manifest = folder.manifest()
    # As if the federation had enough patients for a shared threshold of each class.
    level = Level(confidence=0.95, thresholds=(1.0,) * 3, members=(1.0,) * 3)
    calibration = manifest.calibration.model_copy(update={"levels": (level,)})
    manifest = manifest.model_copy(update={"calibration": calibration})
    truth = np.eye(3, dtype=bool)[np.repeat([0, 1, 2], [300, 300, 10 * patients])]
    cases = Labels(np.arange(len(truth)) // 10, truth)
    SiteCalibration.fit(manifest, None, 2.0 * truth, cases).save(place.parent / "calibration.json")
    expected = (f"malignant: too few calibration patients here {note}",) if note else ()
    assert rule_for(manifest, tmp_path, strict=strict).notes == expected


def test_bad_input_is_refused_with_its_cause(lesions, findings, scans, tmp_path):
    for how, cause in (
        ({"home": findings.site("large").path}, "no thresholds for this release"),
        ({"home": tmp_path}, "not a site's home"),
        ({"confidence": 0}, "no thresholds for a confidence of 0"),
        ({"strict": True}, "no home is given"),
    ):
        with pytest.raises(fedward.InputError, match=cause):
            fedward.load(lesions.release, **how)
    model = fedward.load(lesions.release)
    for inputs in ((), (scans / "labels.csv",), (tmp_path / "absent",)):
        with pytest.raises(fedward.InputError):
            model.predict(*inputs)


def test_another_models_thresholds_are_refused_by_hash(lesions, findings, large):
    other = lesions.site("large").studies()[0].calibration
    shutil.copy(other, next(large.glob("studies/*/calibration.json")))
    with pytest.raises(fedward.InputError, match="made for another release"):
        fedward.load(findings.release, home=large)


def test_drift_chooses_among_a_homes_studies(lesions, large, tmp_path):
    (other,) = lesions.site("large").studies()
    copy = shutil.copytree(other.path, large / "studies" / other.path.name)
    os.utime(copy / "release" / "release.json", (0, 0))
    batch = write_pictures(tmp_path / "next", 31, 3)
    (batch / "labels.csv").unlink()
    for wanted, name in ((None, "findings"), ("lesions", "lesions"), (copy.name, "lesions")):
        assert fedward.drift(batch, home=large, study=wanted).study == name
    with pytest.raises(fedward.InputError, match=r"Choose one of: 'lesions'.*'findings'"):
        fedward.drift(batch, home=large, study="other")
    manifest = copy / "release" / "release.json"
    manifest.write_text(manifest.read_text().replace('"ultrasound"', '"fundus"'))
    with pytest.raises(fedward.InputError, match="several kinds of image"):
        fedward.drift(batch, home=large)

import shutil
import time

import numpy as np
import pytest

from fedward_client.consent.approval import standing_approval
from fedward_client.data.load import load_batch, load_site
from fedward_client.drift.withdrawal import marks_of
from fedward_client.training.features.store import ExampleKey, FeatureStore
from fedward_core.files import write_atomic
from fedward_core.protocol.messages import Refusal
from tests.client.data.made import dicom, save, speckle
from tests.end_to_end.site.ward import STUDY, Ward
from tests.support.served import wait_for


@pytest.fixture
def ward(served, command, tmp_path):
    return Ward(served, command, tmp_path / "export")


def cached(ward):
    return len(list(ward.home.cache.glob("??/*")))


def patients_in(ward, folder, load=load_site):
    return {example.patient for example in load(folder, STUDY, ward.home.cache).examples}


def scans(folder, patients, first_seed=50):
    folder.mkdir(exist_ok=True)
    for seed, patient in enumerate(patients, first_seed):
        dicom(folder / f"{seed}.dcm", speckle(seed)[None], PatientID=patient, Modality="DX")
    return folder


def test_a_patient_leaves_the_cache_at_every_size_and_never_returns(ward, tmp_path):
    for size in (32, 48):
        load_site(ward.export, STUDY.model_copy(update={"image_size": size}), ward.home.cache)
    ward.command("check", ward.export, "--study", ward.offer().digest(), "--home", ward.home.path)
    said = ward.site("withdraw", "MRN-3", "--json").json
    assert (said["cached_images"], cached(ward), len(said["reports"])) == (2, 22, 1)
    assert patients_in(ward, ward.export) == {f"MRN-{n}" for n in range(12)} - {"MRN-3"}

    # The same file with no sheet, and a new scan under the same id.
    batch = scans(tmp_path / "batch", ["MRN-3", "MRN-99"])
    shutil.copy(ward.export / "3.png", batch / "renamed.png")
    assert patients_in(ward, batch, load_batch) == {"MRN-99"}
    assert cached(ward) == 23
    assert b"MRN-3" not in (ward.home.cache / "index.sqlite").read_bytes()


def test_a_patients_features_are_erased_under_every_model(ward):
    examples = load_site(ward.export, STUDY, ward.home.cache).examples
    keys = [ExampleKey(each.picture.source, each.digest) for each in examples]
    store, asked = FeatureStore(ward.home.cache), []

    def compute(positions):
        asked.extend(examples[position].patient for position in positions)
        return np.ones((len(positions), 4), np.float32)

    for model in "ab":
        store.features(model, keys, 4, compute)
    assert ward.site("withdraw", "MRN-3").code == 0
    asked.clear()
    for model in "ab":
        store.features(model, keys, 4, compute)
    assert asked == ["MRN-3", "MRN-3"]


def test_an_idle_site_drops_pixels_that_nothing_has_used_for_a_month(ward, monkeypatch):
    with monkeypatch.context() as patch:
        long_ago = time.time() - 32 * 86400
        patch.setattr(time, "time", lambda: long_ago)
        patients_in(ward, ward.export)
    assert cached(ward) == 12
    ward.served.start("a")
    wait_for(lambda: not cached(ward))


def test_a_study_under_way_stops_and_one_not_begun_can_go_without_the_patient(ward, tmp_path):
    ward.write(other := tmp_path / "other", range(100, 111))
    begun, waiting, apart = (ward.offer(name=name) for name in ("begun", "waiting", "apart"))
    ward.approve(begun), ward.approve(waiting), ward.approve(apart, "--data", other)
    ward.begin(begun)
    (ward.home.study(begun.digest()).steps / "count-0001.request.json").touch()
    ward.home.study(begun.digest()).noise_key.write_bytes(bytes(32))
    ward.home.study(begun.digest()).randomised_labels.mkdir()
    shutil.rmtree(ward.home.cache)  # The studies' own lists are enough.
    for _ in range(2):
        studies = ward.site("withdraw", "MRN-3", "--json").json["studies"]
        outcomes = {each["study"]: each["outcome"] for each in studies}
        assert outcomes == {"begun": "stopped", "waiting": "approve again"}
    with pytest.raises(Refusal, match="has withdrawn"):
        standing_approval(ward.home, begun.digest())
    assert not list(ward.home.path.glob("studies/*/steps/*.vector"))
    assert not list(ward.home.path.glob("studies/*/noise.key"))
    assert not ward.home.study(begun.digest()).randomised_labels.exists()
    assert standing_approval(ward.home, apart.digest())
    assert "differ from those approved" in ward.approve(begun, "--accept-repeat").err
    assert "added, changed or withdrawn" in ward.approve(waiting).err
    assert ward.approve(waiting, "--accept-repeat").code == 0
    assert "MRN-3," not in ward.home.study(waiting.digest()).splits.read_text()


def test_a_mistyped_id_withdraws_nobody(ward, tmp_path):
    ward.approve(ward.offer())
    said = ward.site("withdraw", "mrn-3")
    assert (said.code, "Did you mean 'MRN-3'" in said.err) == (2, True)
    assert "mean" not in ward.site("withdraw", "MRN-33").err  # MRN-3 is another person.
    assert not ward.home.withdrawn.exists()
    assert ward.site("withdraw", "MRN-77", "--unseen").code == 0
    assert ward.states() == ["approved"]
    assert patients_in(ward, scans(tmp_path / "later", ["MRN-77", "MRN-78"]), load_batch) == {
        "MRN-78"
    }


def test_a_patient_who_is_only_in_a_drift_report_is_found_without_the_cache(ward, tmp_path):
    batch = load_batch(scans(tmp_path / "batch", ["NEW-1", "NEW-2"]), STUDY, ward.home.cache)
    page = ward.home.study(ward.offer().digest()).drift / "reports" / "report.html"
    figures = (f'<figure data-shows="{marks_of(e)}">{e.patient}</figure>' for e in batch.examples)
    write_atomic(page, "".join(figures))
    shutil.rmtree(ward.home.cache)
    assert ward.site("withdraw", "NEW-1", "--json").json["reports"] == [str(page)]
    assert "NEW-1" not in page.read_text() and "NEW-2" in page.read_text()


def test_either_id_serves_but_an_id_that_everybody_has_takes_nobody_else(ward, tmp_path):
    folder = scans(tmp_path / "dicom", ["H-1", *["Anonymous"] * 11])
    rows = "".join(f"{50 + n}.dcm,benign,P{n}\n" for n in range(12))
    (folder / "labels.csv").write_text("file,label,patient\n" + rows)
    ward.approve(ward.offer(), "--data", folder)
    assert ward.site("withdraw", "H-1", "--json").json["ids"] == ["H-1", "P0"]
    assert ward.site("withdraw", "P1", "--json").json["ids"] == ["P1"]
    assert patients_in(ward, folder) == {f"P{n}" for n in range(2, 12)}


def test_a_copy_under_another_id_goes_too(ward):
    save(ward.export / "copy.bmp", speckle(3))
    ward.sheet.write_text(ward.sheet.read_text() + "copy.bmp,malignant,ZZ-9\n")
    ward.approve(ward.offer())
    assert ward.site("withdraw", "ZZ-9", "--json").json["files"] == 2
    assert patients_in(ward, ward.export).isdisjoint({"MRN-3", "ZZ-9"})


def test_a_file_that_stands_in_for_a_patient_does_not_bar_its_name(ward, tmp_path):
    ward.sheet.write_text("file,label\n" + "".join(f"{n}.png,benign\n" for n in range(12)))
    ward.approve(ward.offer())
    assert ward.site("withdraw", "3.png", "--json").json["cached_images"] == 1
    assert "3.png" not in patients_in(ward, ward.export)
    save(ward.export / "3.png", speckle(333))
    assert "3.png" in patients_in(ward, ward.export)


def test_one_person_under_two_pseudonyms_leaves_both_studies(ward, tmp_path):
    for name, seed in (("A", 50), ("B", 70)):
        folder = scans(tmp_path / name, [f"H-{n}" for n in range(11)], seed)
        rows = "".join(f"{seed + n}.dcm,benign,{name}{n}\n" for n in range(11))
        (folder / "labels.csv").write_text("file,label,patient\n" + rows)
        ward.approve(ward.offer(name=name), "--data", folder, "--accept-repeat")
    studies = ward.site("withdraw", "A4", "--json").json["studies"]
    assert sorted(each["study"] for each in studies) == ["A", "B"]
    assert "B4" not in patients_in(ward, tmp_path / "B")

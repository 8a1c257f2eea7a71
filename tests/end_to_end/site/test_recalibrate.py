"""Recalibration through the real commands: who counts as new, and what a site keeps."""

import shutil

import numpy as np
import pytest
from PIL import Image

from fedward_client.calibration.recalibration import read_data_for
from fedward_client.consent.privacy_budget import spent_elsewhere
from fedward_client.data.patients import Patients
from fedward_client.drift.reference import load_reference
from fedward_client.home import Approval
from fedward_client.inference.decision_rule import rule_for
from fedward_client.runtime.offers import Offers
from fedward_client.runtime.study_work import StudyWork
from fedward_client.training.personalisation import Personalisation
from fedward_core.files import write_csv
from fedward_core.progress import silent
from fedward_core.study.release import MANIFEST_FILE, SignedManifest
from fedward_core.study.splits import Split
from fedward_strategies.charter import draw_up_charter
from tests.client.data.made import dicom, save, speckle
from tests.end_to_end.site.ward import Ward
from tests.support.command import read_rows
from tests.support.in_process import Federation
from tests.support.served import wait_for
from tests.support.small_study import write_pictures

STUDY_FILE = """
name: lesions
modality: ultrasound
classes: [normal, benign, malignant]
model: test_resnet
pretrained: false
image_size: 32
rounds: 1
strategy: fedbn
compare_alone: false
"""


def add_patients(folder, seed, count):
    batch = write_pictures(
        folder.parent / f"batch-{seed}", seed, count, images_a_patient=1, words={}
    )
    rows = [
        (f"{seed}/{r['file']}", r["label"], r["patient"]) for r in read_rows(batch / "labels.csv")
    ]
    shutil.copytree(batch, folder / str(seed), ignore=shutil.ignore_patterns("*.csv"))
    sheet = folder / "labels.csv"
    earlier = [tuple(row.values()) for row in read_rows(sheet)] if sheet.exists() else []
    write_csv(sheet, ("file", "label", "patient"), earlier + rows)
    return batch


def test_from_a_release_to_a_recalibrated_one_in_use(served, command, tmp_path):
    def study(*arguments):
        return command("study", *arguments, "--home", served.home.path)

    def approve(launched, name):
        home, charter = served.site(name), launched["charter"]
        wait_for(home.study(charter).offer.exists)
        data = ("--data", tmp_path / name, "--home", home.path)
        return command("site", "approve", "--hash", charter, *data)

    for seed, name in enumerate("abc"):
        first_batch = add_patients(tmp_path / name, seed, 30)
    (tmp_path / "study.yaml").write_text(STUDY_FILE)
    served.serve()
    served.start("abc", StudyWork)
    first = study("launch", tmp_path / "study.yaml", "--json").json
    assert "has no release" in study("recalibrate", "lesions").err
    assert [approve(first, name).code for name in "abc"] == [0] * 3
    assert study("watch").code == 0

    served.admit("d")
    served.start("d", StudyWork)
    assert study("recalibrate", "lesions", "--confidence", "95").code == 2
    second = study("recalibrate", "lesions", "--confidence", "0.8", "--json").json
    assert (second["name"], second["recalibrates"]) == ("lesions-recalibrated-1", first["id"])
    assert "too few: have 0, need 10. Another 30" in approve(second, "a").err
    for seed, name in enumerate("abcd", 10):
        add_patients(tmp_path / name, seed, 16)
        said = approve(second, name)
        assert said.code == 0 and "This is a recalibration" in said.out
        assert "16 new patients" in said.out and "RISK OF REPEATING" not in said.out
        assert ("30 more are in an earlier study" in said.out) == (name != "d")
    watched = study("watch")
    assert watched.code == 0 and f"A recalibration of {first['id']}" in watched.out

    home = served.site("c")
    old, new = home.study(first["id"]), home.study(second["id"])
    manifest = new.manifest()
    counted = manifest.calibration.baselines.patients, manifest.evaluation.patients
    assert counted == pytest.approx((48, 16), abs=4)
    rules = [rule_for(folder.manifest(), home.path) for folder in (old, new)]
    assert [rule.confidence for rule in rules] == [0.95, 0.8]
    shared = Personalisation().digest()
    assert rules[0].own.digest() == rules[1].own.digest() != shared
    assert rule_for(manifest, served.site("d").path).own.digest() == shared
    before, after = (load_reference(folder.drift, folder.manifest()) for folder in (old, new))
    np.testing.assert_array_equal(before.training[0], after.training[0])
    assert after.known.patient_ids > before.known.patient_ids
    assert after.scans.patient_count == 12
    assert "This is a recalibration" in (new.path / "report.html").read_text()

    for folder in (old, new):
        images = (first_batch / "0.png", "--home", home.path, "--json")
        assert command("predict", folder.release, *images).code == 0
    report = command("drift", first_batch, "--home", home.path, "--json").json
    assert report["study_id"] == second["id"]
    assert report["patients_left_out"] == len(before.known.patient_ids)
    assert command("drift", first_batch, "--home", served.site("d").path).code == 0
    served.audited("abcd")
    assert "a recalibration of lesions (" in command("audit", served.home.path).out

    third = study("recalibrate", second["name"], "--json").json
    assert (third["name"], third["recalibrates"]) == ("lesions-recalibrated-2", first["id"])
    assert "too few: have 0, need 10. Another 46" in approve(third, "c").err

    def withdraw(folder, split):
        name = next(p.name for p in Patients.load(folder.patients).patients if p.split == split)
        done = command("site", "withdraw", name, "--home", home.path, "--json").json
        return {each["study"]: each["shaped"] for each in done["studies"]}

    assert withdraw(new, Split.CALIBRATION) == {second["name"]: ["the thresholds and baselines"]}
    assert withdraw(old, Split.TRAIN) == {s["name"]: ["the weights"] for s in (first, second)}
    assert list(withdraw(old, Split.CALIBRATION)) == ["lesions"]


@pytest.fixture(scope="module")
def any_manifest(tmp_path_factory):
    federation = Federation(tmp_path_factory.mktemp("trained"))
    federation.run()
    federation.close()
    return SignedManifest.load(federation.output.release / MANIFEST_FILE).manifest


class TrainedWard(Ward):
    """It approves a study of its export, which is then given a release without being run."""

    def train(self, like, **settings):
        charter = self.offer(**settings)
        assert self.approve(charter).code == 0
        self.begin(charter)
        manifest = like.model_copy(update={"charter": charter, "weights": "0" * 64})
        signature = self.served.home.identity().sign(manifest)
        self.base = SignedManifest(manifest=manifest, signature=signature)
        self.base.save(self.home.study(charter.digest()).release / MANIFEST_FILE)

    def offer_again(self, name="again"):
        trained = self.base.manifest.charter
        study = trained.study.model_copy(update={"name": name})
        keys = (trained.coordinator, trained.sites)
        charter = draw_up_charter(
            study, *keys, trained.layout, "0" * 64, base=self.base.manifest.digest()
        )
        Offers(self.home).keep(charter, self.base)
        return charter

    def taking_part(self, charter):
        folder = self.home.study(charter.digest())
        approval = Approval.load(folder.approval)
        data = read_data_for(self.home, approval.data, charter, silent)
        assert data.digest() == approval.data_digest
        return {row["patient"] for row in read_rows(folder.splits)}

    def add(self, *rows):
        with self.sheet.open("a") as sheet:
            sheet.writelines(f"{file},benign,{patient}\n" for file, patient in rows)


def named(numbers):
    return {f"MRN-{number}" for number in numbers}


@pytest.fixture
def ward(served, command, tmp_path):
    return TrainedWard(served, command, tmp_path / "export")


def test_nobody_is_summed_twice_under_any_id_or_picture(ward, any_manifest, tmp_path):
    for number, header_id in ((50, "DICOM-1"), (51, "ANON"), (52, "ANON")):
        dicom(ward.export / f"{number}.dcm", speckle(number)[None], PatientID=header_id)
        ward.add((f"{number}.dcm", f"MRN-{number}"))
    ward.train(any_manifest)
    old, ward.export = ward.export, tmp_path / "recent"
    ward.sheet = ward.export / "labels.csv"
    ward.write(ward.export, range(20, 32))
    assert ward.site("withdraw", "MRN-20", "--unseen").code == 0
    # All twelve, so that every split of the first study is among them.
    for number in range(12):
        Image.open(old / f"{number}.png").save(ward.export / f"copy-{number}.jpg", quality=95)
        ward.add((f"copy-{number}.jpg", f"ALIAS-{number}"))
    for number in (60, 61):
        save(ward.export / f"{number}.png", speckle(number))
    dicom(ward.export / "62.dcm", speckle(62)[None], PatientID="DICOM-1")
    dicom(ward.export / "63.dcm", speckle(63)[None], PatientID="ANON")
    ward.add(("60.png", "MRN-3"), ("61.png", "ALIAS-0"), ("62.dcm", "X"), ("63.dcm", "MRN-63"))
    charter = ward.offer_again()
    said = ward.approve(charter)
    assert said.code == 0, said.err
    assert ward.taking_part(charter) == named([*range(21, 32), 63])


def test_an_approved_recalibration_holds_its_patients_until_it_is_declined(ward, any_manifest):
    ward.train(any_manifest)
    ward.write(ward.export, range(24))
    first, second = ward.offer_again("first"), ward.offer_again("second")
    assert ward.approve(first).code == 0
    assert f"{first.digest()[:16]} has not begun" in ward.approve(second).err
    ward.write(ward.export, range(36))
    assert ward.approve(second).code == 0
    assert ward.taking_part(first) == named(range(12, 24))
    ward.site("approve", "first", "--decline")
    assert ward.taking_part(second) == named(range(24, 36))
    third = ward.offer_again("third")
    assert ward.approve(third).code == 0
    assert ward.taking_part(third) == named(range(12, 24))


def test_new_patients_that_another_model_summed_still_raise_the_question(ward, any_manifest):
    ward.train(any_manifest)
    ward.write(ward.export, range(24))
    assert ward.approve(ward.offer(name="other"), "--accept-repeat").code == 0
    said = ward.approve(ward.offer_again())
    assert said.code == 2 and "'other'" in said.err and "'lumps'" not in said.err


def test_it_spends_its_epsilon_again(ward, any_manifest):
    ward.site("policy", "-", typed=b"max_epsilon: 7\n")
    ward.train(any_manifest, epsilon=3, trainable="head", patience=0, folds=1)
    ward.write(ward.export, range(24))
    said = ward.approve(ward.offer_again())
    assert "taken 3, and this one takes 3" in said.json["terms"]["Privacy budget"][0]
    assert spent_elsewhere(ward.home, ward.offer(name="next")) == 6


def test_a_member_that_has_lost_its_record_cannot_take_part(ward, any_manifest):
    ward.train(any_manifest)
    shutil.rmtree(ward.home.path / "studies")
    assert "UNKNOWN WEIGHTS" in ward.approve(ward.offer_again()).err
    ward.site("policy", "-", typed=b"allow_unknown_weights: true\n")
    assert "cannot tell which patients are new" in ward.approve(ward.offer_again()).err

# ruff: noqa: F811
"""Testing a release and training on from it: who takes part, and what binds the lineage."""

import json
import shutil
from contextlib import closing

import numpy as np
import pytest

from fedward_client.calibration.site import SiteCalibration
from fedward_client.consent.terms import terms_of
from fedward_client.evaluation.results import SiteResults
from fedward_client.inference.releases import monitored_studies
from fedward_core.errors import InputError
from fedward_core.protocol.ledger import Ledger
from fedward_core.protocol.messages import Open
from fedward_core.study.lineage import lineage_faults, lineage_of
from fedward_core.study.release import MANIFEST_FILE, SignedManifest, read_release
from fedward_core.study.sources import StartingRelease
from fedward_server.studies.charter import initial_weights
from fedward_strategies.audit.verify import audit
from fedward_strategies.consortium.continuing import ContinuedHeadStage
from fedward_strategies.driver import GlobalWeights, StudyState
from fedward_strategies.recipes import stages_of
from tests.consortium.hospitals import add_patients, manifest_of, patients_in
from tests.stored.conftest import unpacked  # noqa: F401
from tests.support.small_study import write_pictures

START = "start_from: first/release\nrepeatable: true\n"
SHAPING = ("train", "validation", "calibration")


@pytest.fixture(scope="module")
def tested(hospitals, first):
    """At a member, at a member under another name, and at a newcomer."""
    folders = {"a": hospitals.folders["a"], "renamed": hospitals.folders["b"]}
    folders["d"] = hospitals.folders["d"]
    return hospitals.run("tested", START + "rounds: 0\n", folders)


@pytest.fixture(scope="module")
def continued(hospitals, first):
    """With more patients, and a seed that would draw other splits."""
    grown = {n: shutil.copytree(hospitals.folders[n], hospitals.root / f"{n}2") for n in "abc"}
    for seed, folder in enumerate(grown.values(), 10):
        add_patients(folder, seed, 50)
    return hospitals.run("continued", START + "rounds: 2\nsplit_seed: 5\n", grown)


def test_a_release_is_tested_on_everyone_whom_it_has_not_seen(first, tested):
    assert patients_in(tested, "a", "test") == patients_in(first, "a", "test")
    assert patients_in(tested, "renamed", "test") == patients_in(first, "b", "test")
    assert len(patients_in(tested, "d", "test")) == 60
    before, after = manifest_of(first), manifest_of(tested)
    assert [stage for stage, _ in after.charter.plan] == ["count", "evaluate"]
    assert (after.weights, after.calibration) == (before.weights, before.calibration)
    everyone = sum(len(patients_in(tested, site, "test")) for site in after.charter.sites)
    assert after.evaluation.patients == pytest.approx(everyone, abs=2)
    assert audit(tested.coordinator.path, [tested.site("d").path]).findings == ()


def test_a_member_tests_under_its_own_thresholds_and_monitors_no_test(first, tested):
    before, after = (each.site("a").studies()[0] for each in (first, tested))
    old, new = (SiteCalibration.load(each.calibration) for each in (before, after))
    assert old.histograms == new.histograms
    assert SiteResults.load(before.results).decision == SiteResults.load(after.results).decision
    assert not SiteCalibration.load(tested.site("d").studies()[0].calibration).is_member
    assert monitored_studies(tested.site("a")) == []


def test_those_who_shaped_a_release_only_train_after_it(first, continued):
    for site in "abc":
        shapers = patients_in(first, site, *SHAPING)
        assert shapers <= patients_in(continued, site, "train")
        assert patients_in(first, site, "test") <= patients_in(continued, site, "test", SHAPING[2])
        assert patients_in(continued, site, "calibration")
    assert not manifest_of(continued).charter.study.is_cross_fitted
    assert audit(continued.coordinator.path, [continued.site("a").path]).findings == ()


def test_a_third_study_knows_the_shapers_of_both_and_spends_its_epsilon(
    hospitals, first, continued, without_pages
):
    folders = {site: hospitals.root / f"{site}2" for site in "abc"}
    text = "start_from: continued/release\nrounds: 0\nepsilon: 8\n"
    third = hospitals.run("third", text, folders)
    charter = manifest_of(third).charter
    assert [each.name for each in charter.study.start_from.lineage] == ["continued", "first"]
    assert patients_in(third, "a", "test") == patients_in(continued, "a", "test")
    terms = terms_of(third.site("a"), charter)
    assert "this one takes 8" in terms["Privacy budget"][0]
    said = " ".join(terms["This tests a release"])
    assert "'continued', at a, b, c" in said and "'first', at a, b, c" in said


def test_training_goes_on_from_the_released_head_with_the_chosen_settings(first, continued):
    release, charter = read_release(first.release), manifest_of(continued).charter
    (chosen,) = (row for row in release.manifest.sweep if row.chosen)
    assert charter.study.penalty == chosen.setting["penalty"]
    (stage,) = (each for each in stages_of(charter) if isinstance(each, ContinuedHeadStage))
    start = stage.descent(StudyState(GlobalWeights.of(release.weights))).coefficients
    installed = charter.layout.split(np.zeros_like(release.weights))
    stage.install(installed, start)
    before = charter.layout.split(release.weights)
    after = charter.layout.split(read_release(continued.release).weights)
    np.testing.assert_allclose(installed["head.weight"], before["head.weight"], rtol=1e-6)
    changed = {name for name in before if not np.array_equal(before[name], after[name])}
    assert changed == {"head.weight", "head.bias"}


def test_the_federation_and_each_site_compare_the_two_models(continued):
    question = manifest_of(continued).comparison[0]
    own = []
    for site in "abc":
        folder = continued.site(site).studies()[0]
        row = json.loads((folder.path / "appendices" / "comparison.json").read_text())["rows"][0]
        assert row["gain"]["value"] == pytest.approx(row["after"] - row["before"])
        assert "Compared with the starting release" in (folder.path / "report.html").read_text()
        own.append(row["gain"]["value"])
    assert question.of == "" and question.gain.low < np.mean(own) < question.gain.high
    assert "Compared with the starting release" in (continued.release / "model-card.md").read_text()


def test_a_false_lineage_is_found(first, continued):
    charter = manifest_of(continued).charter
    signed, start = SignedManifest.load(first.release / MANIFEST_FILE), charter.study.start_from

    def faults(signed=signed, study=None, **changes):
        changes["study"] = charter.study.model_copy(update=study)
        return " ".join(lineage_faults(charter.model_copy(update=changes), signed))

    assert faults() == ""
    stranger = start.lineage[0].model_copy(update={"sites": {}})
    assert "lineage" in faults(
        study={"start_from": start.model_copy(update={"lineage": (stranger,)})}
    )
    assert "other weights" in faults(initial_weights="0" * 64)
    assert "another 'image_size'" in faults(study={"image_size": 48})
    assert "passes off" in faults(unknown_weights=False)
    assert "not signed" in faults(signed.model_copy(update={"signature": "0" * 128}))
    assert "not the one" in faults(SignedManifest.load(continued.release / MANIFEST_FILE))


def test_the_audit_fails_on_a_release_that_no_study_made(first, continued, tmp_path):
    home = type(first.coordinator)(shutil.copytree(first.coordinator.path, tmp_path / "home"))
    invented = manifest_of(first).model_copy(update={"weights": "1" * 64})
    signed = SignedManifest(manifest=invented, signature=home.identity().sign(invented))
    start = StartingRelease(manifest=invented.digest(), lineage=lineage_of(invented))
    study = manifest_of(continued).charter.study.model_copy(update={"start_from": start})
    charter = invented.charter.model_copy(update={"study": study, "initial_weights": "1" * 64})
    files = home.study(charter.digest())
    charter.save(files.charter)
    signed.save(files.base)
    with closing(Ledger(home.ledger, home.identity())) as ledger:
        ledger.send(Open(charter=charter, base=signed))
    (finding,) = audit(home.path).findings
    assert "The starting release is not one that the ledger records" in str(finding)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("start_from: nowhere", "there is no such folder"),
        ("start_from: first", r"Name .*first.release"),
        (START + "classes: [cat, dog]", "whose model knows benign, malignant"),
        (START + "model: resnet18", "'model' belongs to the release's model, where it is test_"),
        (START + "rounds: 0\nconfidence: 0.9", "'confidence' belongs to the release's model and"),
        ("modality: echo\ntask: segmentation\nclasses: [a]\ncensus: true", "for classification"),
        (START + "folds: 5", "leave out 'folds'"),
        ("modality: fundus\nclasses: [a, b]\nrounds: 0", "name it in 'start_from'"),
    ],
)
def test_a_study_file_that_does_not_fit_its_release_is_refused(hospitals, first, text, said):
    with pytest.raises(InputError, match=said):
        hospitals.study("misfit", text)


def test_a_whole_study_file_may_repeat_what_the_release_has(hospitals, first):
    text = hospitals.FIRST.replace("[benign, malignant]", "[Malignant, benign]")
    study = hospitals.study("again", text + "start_from: first/release\n")
    assert study.classes == ("benign", "malignant")


def test_a_simulation_refuses_members_whose_earlier_patients_it_cannot_know(hospitals, first):
    shutil.copytree(first.release, hospitals.root / "copied" / "release")
    shutil.copytree(first.site("b").path, hospitals.root / "copied" / "sites" / "b")
    with pytest.raises(InputError, match="which patients of a, c shaped 'first'"):
        hospitals.run("blind", "start_from: copied/release\nrounds: 0\n")


def test_a_model_of_another_shape_is_refused_before_it_is_offered(hospitals, unpacked):
    study = hospitals.study("shape", f"start_from: {unpacked}/releases/fedbn\nstrategy: fedavg")
    other = study.model_copy(update={"trainable": "last-1"})
    with pytest.raises(InputError, match="another shape"):
        initial_weights(other)


@pytest.mark.parametrize(
    ("release", "keys"),
    [("frozen", "rounds: 0\nepsilon: 5"), ("private", "rounds: 1"), ("fine-tuned", "rounds: 1")],
)
def test_a_release_of_the_first_version_is_a_start(
    hospitals, unpacked, without_pages, release, keys
):
    old = read_release(unpacked / "releases" / release).manifest
    words = dict(
        zip(("normal", "benign", "malignant"), 2 * old.charter.study.classes, strict=False)
    )
    folders = {name: hospitals.root / f"old-{name}" for name in "xyz"}
    for seed, folder in enumerate(folders.values()):
        if not folder.exists():
            write_pictures(folder, seed, 40, images_a_patient=1, words=words)
    output = hospitals.run(release, f"start_from: {unpacked}/releases/{release}\n{keys}", folders)
    new = manifest_of(output)
    assert new.charter.initial_weights == old.weights and new.preprocessing == old.preprocessing
    assert (new.weights == old.weights) == new.charter.only_tests
    assert audit(output.coordinator.path).findings == ()

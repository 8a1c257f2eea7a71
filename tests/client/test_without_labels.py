"""Hospitals with no labels, or too few, from the data check to a recalibration."""

import shutil
from dataclasses import replace
from unittest import mock

import pytest

import fedward
from fedward.simulation import run
from fedward.simulation.output import Output
from fedward.simulation.summary import Summary
from fedward_client.calibration.recalibration import read_data_for
from fedward_client.check import check_folder
from fedward_client.consent.overlap import Disclosure
from fedward_client.consent.withdrawal import withdraw
from fedward_client.data.patients import Patients
from fedward_client.data.study_data import read_dataset, taking_part
from fedward_client.drift.reference import Rows
from fedward_client.evaluation.results import SiteResults
from fedward_client.home import Approval, DataSource, SiteHome
from fedward_client.inference.decision_rule import rule_for
from fedward_client.runtime.offers import Offers
from fedward_client.runtime.study_work import StudyWork
from fedward_core.errors import InputError
from fedward_core.files import write_csv
from fedward_core.progress import silent
from fedward_core.study.release import MANIFEST_FILE, SignedManifest, read_release
from fedward_core.study.splits import Split, split_of
from fedward_strategies.audit.verify import audit
from fedward_strategies.driver import GlobalWeights, StudyState
from fedward_strategies.recipes.study_file import new_study
from tests.support.command import read_rows
from tests.support.small_study import CLASSES, TINY, without_processes, write_pictures

SETTINGS = TINY | {"name": "few", "classes": CLASSES, "rounds": 2, "compare_alone": False}
SETTINGS |= {"repeatable": True, "positive": ["benign", "malignant"]}
STUDY = new_study(
    recipe="manet", recipe_options={"threshold": 0.51}, learning_rate=0.01, **SETTINGS
)


def relabel(folder, labelled, sheet=None):
    """Only the first so many rows keep their labels."""
    rows = enumerate(read_rows(sheet or folder / "labels.csv"))
    kept = [(r["file"], r["label"] if n < labelled else "", r["patient"]) for n, r in rows]
    write_csv(folder / "labels.csv", ("file", "label", "patient"), kept)


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    root = tmp_path_factory.mktemp("without-labels")
    labelled = {"a": 42, "b": 42, "c": 42, "few": 4, "plain": 0}
    for seed, (name, count) in enumerate(labelled.items()):
        write_pictures(root / name, seed, max(count + 6, 30), images_a_patient=1, words={})
        shutil.copy(root / name / "labels.csv", root / f"{name}.csv")
        relabel(root / name, count)
    (root / "plain" / "labels.csv").unlink()
    sources = {name: DataSource(folder=root / name) for name in labelled}
    with without_processes():
        run.simulate(STUDY, sources, Output(root / "out"), mock.Mock())
    return root, Output(root / "out")


@pytest.fixture
def few(ran, tmp_path):
    """Copies of the home and the folder of the site with four labelled patients."""
    root, output = ran
    home = SiteHome(shutil.copytree(output.site("few").path, tmp_path / "home"))
    return home, shutil.copytree(root / "few", tmp_path / "data"), home.studies()[0]


def patients(*splits):
    return [name for n in range(30) if split_of(name := f"p3-{n}", STUDY.seed) in splits]


TRAINING = patients(Split.TRAIN)
OTHERS = patients(Split.VALIDATION, Split.CALIBRATION, Split.TEST)


@pytest.mark.parametrize("name", ["few", "plain"])
def test_a_site_without_enough_labels_gets_the_shared_model_and_passes_an_audit(ran, name):
    output = ran[1]
    home = output.site(name)
    (folder,) = home.studies()
    results = SiteResults.load(folder.results)
    assert not results.has_labels
    assert results.unlabelled.labels_set_aside == {"few": 4, "plain": 0}[name]
    assert "with its images alone" in (folder.path / "report.html").read_text()
    own, shared = rule_for(folder.manifest(), home.path), rule_for(folder.manifest(), None)
    assert (own.thresholds, own.own.digest()) == (shared.thresholds, shared.own.digest())
    assert own.decision == shared.decision is not None
    assert all("have 0" in note for note in own.notes)
    assert audit(home.path, [output.coordinator.path]).ok


def test_a_simulation_is_complete_and_says_who_had_no_labels(ran):
    summary, page = Summary.load(ran[1].summary), ran[1].report.read_text()
    assert (summary.status, summary.unfit_reasons) == ("complete", ())
    assert set(summary.rounds[0].sites) == set("abc"), "with no guess yet, the others add nothing"
    assert all(each.training_loss is not None for each in summary.rounds), "nobody was absent"
    site = summary.sites["few"]
    assert (site.has_labels, site.coverage, set(site.auc.values())) == (False, None, {None})
    assert site.unlabelled.patients == len(TRAINING)
    assert page.count("It took part without labels.") == 2
    (card,) = ran[1].release.glob("*.md")
    assert "With its unlabelled images, it learnt from" in card.read_text()


def test_only_training_patients_are_summed_and_the_rest_serve_drift(few, tmp_path):
    home, data, folder = few
    record = Patients.load(folder.patients)
    assert {each.name for each in record.patients} == set(TRAINING)
    assert {each.name for each in record.drift_only} == set(OTHERS)
    write_pictures(data / "new", 9, 5)
    (data / "new" / "labels.csv").unlink()
    findings = fedward.drift(data, home=home.path)
    assert (findings.patients, findings.patients_left_out) == (5, 30)
    assert findings.reference_patients == len(OTHERS)
    assert findings.is_member and findings.p_value is not None


def test_a_withdrawal_knows_who_was_summed_without_a_label(few):
    home, _, folder = few
    summed, spare = withdraw(home, TRAINING[0]), withdraw(home, OTHERS[0])
    assert [each.shaped for each in summed.studies] == [["the weights"]]
    assert spare.studies == []
    assert summed.reference_images == spare.reference_images == 1
    left = {entry.patient for entry in Rows.load(folder.drift).entries}
    assert left == {*TRAINING[1:], *OTHERS[1:]}


def test_a_patient_who_withdraws_during_the_study_stays_out_of_the_drift_reference(few):
    home, _, folder = few
    work = StudyWork(home, Approval.load(folder.approval), silent)
    release = read_release(folder.release)
    withdraw(home, OTHERS[0])
    work.finish(release, StudyState(GlobalWeights.of(release.weights)))
    assert {entry.patient for entry in Rows.load(folder.drift).entries} == {*TRAINING, *OTHERS[1:]}


def test_consent_and_the_repeat_risk_cover_unlabelled_images(ran):
    root, output = ran
    home = output.site("a")
    charter = home.studies()[0].charter()
    dataset = read_dataset(home, DataSource(folder=root / "a"), STUDY, silent)
    whole = taking_part(dataset, STUDY, 10)
    rest = [each for n, each in enumerate(dataset.examples) if n != whole.unlabelled[0]]
    less = taking_part(replace(dataset, examples=rest), STUDY, 10)
    assert less.digest() != whole.digest()
    before, after = Disclosure.of(charter, whole), Disclosure.of(charter, less)
    assert after.marks < before.marks
    assert after.data != before.data


def test_what_was_approved_holds_when_labels_or_the_policy_change(ran, few):
    home, data, folder = few
    relabel(data, 30, ran[0] / "few.csv")
    held = read_data_for(home, DataSource(folder=data), folder.charter(), silent)
    assert held.is_pictures_only
    assert held.digest() == Approval.load(folder.approval).data_digest
    dataset = read_dataset(home, DataSource(folder=data), STUDY, silent)
    with_labels = taking_part(dataset, STUDY, 10)
    with pytest.raises(InputError, match="Too few labelled patients to take part: have 30"):
        taking_part(dataset, STUDY, 31, approved=with_labels.digest())


def test_a_recalibration_takes_those_labelled_since_unless_they_were_summed(ran, few):
    home, data, folder = few
    relabel(data, 30, ran[0] / "few.csv")
    manifest = folder.manifest()
    again = manifest.charter.model_copy(
        update={"base": manifest.digest(), "initial_weights": manifest.weights}
    )
    Offers(home).keep(again, SignedManifest.load(folder.release / MANIFEST_FILE))
    held = read_data_for(home, DataSource(folder=data), again, silent)
    assert {each.patient for each in held.dataset.examples} == set(OTHERS)


@pytest.mark.parametrize(
    ("recipe", "needed", "part", "told"),
    [
        ("manet", 4, "with_labels", "are learnt from"),
        ("manet", len(TRAINING), "pictures_only", "its 4 labelled patients are too few"),
        ("manet", len(TRAINING) + 1, "too_few", f"4 with labels and {len(TRAINING)} in the train"),
        ("standard", 10, "too_few", "manet, a site can take part without labels"),
    ],
)
def test_the_check_says_how_a_site_would_take_part(few, tmp_path, recipe, needed, part, told):
    home, data, _ = few
    study = new_study(recipe=recipe, **SETTINGS)
    checked = check_folder(data, study, cache=home.cache, out=tmp_path / "o", min_patients=needed)
    assert checked.takes_part == part
    said = [checked.refusal] if part == "too_few" else checked.notices
    assert any(told in f"{each.text} {each.remedy}" for each in said)

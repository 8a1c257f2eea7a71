from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import fedward
from fedward.simulation.output import Output
from fedward_client.evaluation.sections.noise_sweep import NoiseSweep, noisy
from fedward_client.evaluation.sections.tsne import Tsne
from fedward_client.home import DataSource
from fedward_client.inference.decision_rule import rule_for
from fedward_client.inference.model import Model
from fedward_client.recipes.mlicp.report import LabelSets
from fedward_core.study.release import read_release
from fedward_core.training.data import Labels
from fedward_strategies.audit.verify import audit
from fedward_strategies.recipes.mlicp.p_values import shared_p_values, site_p_values
from fedward_strategies.recipes.mlicp.rates import Rates
from fedward_strategies.recipes.study_file import new_study
from fedward_strategies.statistics import conformal, performance
from fedward_strategies.statistics.task import MULTI_LABEL
from tests.client.data.made import dicom
from tests.support import small_study
from tests.support.command import read_rows
from tests.support.learners import federate, learner_of
from tests.support.sums import Scored, calibrated

PREVALENCE = np.array([0.4, 0.1, 0.02])


def study_with(**changes):
    return new_study(
        name="s", modality="chest-xray", classes=tuple("abc"), recipe="mlicp", **changes
    )


def patients(count, random):
    truth = random.random((count, 3)) < PREVALENCE
    return random.normal(size=truth.shape) + 1.5 * truth - 2, Labels(np.arange(count), truth)


def released(sites, study, seed=0):
    scored = [Scored(each, None) for each in sites]
    return calibrated(study, scored, seed, evaluates=False).calibration


@pytest.mark.parametrize("guarantee", ["per-class", "overall"])
def test_a_sites_p_value_is_the_share_of_its_patients_who_are_as_strange(guarantee):
    random, study = np.random.default_rng(0), study_with(guarantee=guarantee)
    (logits, cases), (new, _) = patients(80, random), patients(20, random)
    logits, new = (2 * each.round(1) for each in (logits, new))  # One score a bin.
    found = site_p_values(
        MULTI_LABEL.scores(new), conformal.score_histograms(logits, cases, study), study
    )
    for row, label, value in np.ndindex(20, 3, 2):
        own = np.where(cases.truth[:, label], -logits[:, label], logits[:, label])
        rivals = own if guarantee == "overall" else own[cases.truth[:, label] == value]
        score = -new[row, label] if value else new[row, label]
        expected = (1 + (rivals >= score).sum()) / (1 + len(rivals))
        assert found[row, 2 * label + value] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("guarantee", ["per-class", "overall"])
def test_every_rules_sets_are_the_values_whose_p_exceeds_the_risk(seed, guarantee):
    random, study = np.random.default_rng(seed), study_with(guarantee=guarantee)
    sites = [patients(count, random) for count in ((19, 49, 150)[seed % 3], 900)]
    own = conformal.score_histograms(*sites[0], study)
    calibration, new = released(sites, study, seed), 1.5 * patients(400, random)[0]
    every_score = MULTI_LABEL.scores(new)
    fallback = [(level.confidence, level.members) for level in calibration.levels]
    for confidence, members in fallback:
        for p_values, thresholds in (
            (shared_p_values(every_score, calibration), calibration.thresholds(confidence)),
            (
                site_p_values(every_score, own, study, fallback),
                conformal.site_thresholds(own, members, study, confidence),
            ),
            (
                site_p_values(every_score, own, study),
                conformal.site_thresholds(own, members, study, confidence, strict=True),
            ),
        ):
            sets = conformal.prediction_sets(new, thresholds, MULTI_LABEL)
            assert np.array_equal(p_values > round(1 - confidence, 9), sets)


def test_only_the_label_sensitive_variant_covers_a_rare_finding():
    random = np.random.default_rng(0)
    (logits, cases), (new, tested) = patients(20_000, random), patients(20_000, random)
    present = {}
    for guarantee in ("per-class", "overall"):
        study = study_with(guarantee=guarantee)
        calibration = released([(logits, cases)], study)
        p_values = shared_p_values(MULTI_LABEL.scores(new), calibration)
        for risk in (0.02, 0.05, 0.3):
            assert Rates.of(p_values > risk, tested).accuracy > 1 - risk - 0.01
        present[guarantee] = (p_values[tested.truth[:, 2], 5] > 0.05).mean()
    assert present["per-class"] > 0.92 and present["overall"] < 0.7


def test_the_four_rates_by_hand_and_from_the_federations_tallies():
    # One label: both values, the true one, the false one, none, and the true one again.
    sets = np.array([[1, 1], [0, 1], [1, 0], [0, 0], [1, 0]], bool)
    cases = Labels(np.array([0, 1, 2, 3, 3]), np.array([[1], [1], [1], [0], [0]], bool))
    expected = {"accuracy": 0.625, "certain": 0.625, "empty": 0.125, "favourite": 0.375}
    assert dict(Rates.of(sets, cases)) == expected
    tallies = performance.set_tallies(sets, np.zeros(5, bool), cases, MULTI_LABEL)
    summed = performance.set_result_from(tallies, study_with(), 0.95)
    assert dict(Rates.within(summed)) == expected


def test_one_class_an_image_is_refused():
    with pytest.raises(ValueError, match="leave out 'multi_label'"):
        study_with(multi_label=False)


def test_the_papers_settings_take_a_step(tmp_path, monkeypatch):
    monkeypatch.setattr("fedward_client.training.trainer.MIN_STEPS", 1)
    study = study_with(preset="paper", rounds=1).model_copy(update={"classes": ("a", "b")})
    assert (study.model, study.pretrained) == ("densenet121", False)
    assert (study.optimiser, study.learning_rate) == ("adam", 0.01)
    pixels = np.random.default_rng(0).integers(256, size=(2, 1, 224, 224, 3), dtype=np.uint8)
    learner = learner_of(study, tmp_path, np.array([True, False]), pixels)
    before = learner.weights
    assert federate([learner]).training_losses[0] == pytest.approx(np.log(2))
    assert not np.array_equal(learner.weights, before)


def test_noise_has_the_stated_spread():
    grey = np.full((4, 64, 64, 3), 128, np.uint8)
    added = noisy(grey, 0.03, np.random.default_rng(0)) / 255 - grey / 255
    assert (added.mean(), added.std()) == pytest.approx((0, 0.03), abs=0.001)


def test_a_whole_study_gives_p_values_and_its_appendices(tmp_path):
    settings = {"recipe": "mlicp", "noise_sweep": True, "tsne": True, "compare_alone": False}
    settings |= {"positive": "mass", "sensitivity": 0.8}
    study = new_study(**small_study.STUDY.model_dump() | settings)
    sources = {
        name: DataSource(folder=small_study.write_pictures(tmp_path / name, seed, count))
        for seed, (name, count) in enumerate({"a": 48, "b": 16, "c": 16}.items())
    }
    output = small_study.run_in_process(study, sources, Output(tmp_path / "out"))
    assert audit(output.coordinator.path, [output.site("a").path]).ok

    for home in (None, output.site("a").path):
        fedward.load(output.release, home=home).predict(tmp_path / "b").write_csv(tmp_path / "p")
        rows = read_rows(tmp_path / "p")
        for row in rows:
            held = [v for v in ("absent", "present") if float(row[f"pvalue_{v}_mass"]) > 0.05]
            assert row["set_mass"] == "|".join(held)
            assert "<b>shadow</b>" in row["too_few"].split("|")
            assert float(row["p_positive"]) == pytest.approx(float(row["p_mass"]))
        assert {"negative", "positive"} <= {row["decision"] for row in rows}
        assert (
            len(
                {row["pvalue_absent_mass"] for row in rows}
                | {row["pvalue_present_mass"] for row in rows}
            )
            > 1
        )

    dicom(tmp_path / "ct.dcm", [np.asarray(Image.open(tmp_path / "b" / "0.png"))], Modality="CT")
    release = read_release(output.release)
    rule = replace(rule_for(release.manifest, None), unfit_reasons=("It failed.",))
    for model, file in (
        (fedward.load(output.release), "ct.dcm"),
        (Model(release, rule), "b/0.png"),
    ):
        found = model.predict(tmp_path / file).rows[0].details
        assert found["set_mass"] == "absent|present"
        assert found["pvalue_absent_mass"] == found["pvalue_present_mass"] == 1

    [folder] = output.site("a").studies()
    stored = folder.path / "appendices"
    sets = LabelSets.load(stored / "label_sets.json")
    assert [level.confidence for level in sets.levels] == [0.95, 0.98]
    assert np.all(np.diff(sets.validity, axis=0) >= 0)
    sweep = NoiseSweep.load(stored / "noise_sweep.json")
    assert len({level.uncertainty_if_right for level in sweep.levels}) == 6
    assert len(Tsne.load(stored / "tsne.json").points) == sweep.examples
    page = (folder.path / "report.html").read_text()
    assert "All sites', by the shared".replace("'", "&#39;") in page
    assert "Under noise" in page and "t-SNE" in page and "<b>shadow</b>" not in page

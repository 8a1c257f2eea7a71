"""In seeded simulation, thresholds from noisy sums and left-out scores keep their promises."""

from dataclasses import replace

import numpy as np
import pytest

from fedward_client.calibration.site import SiteCalibration
from fedward_client.training.personalisation import Personalisation
from fedward_core.errors import FedwardError
from fedward_core.protocol.messages import Code, Refusal
from fedward_core.study.release import DecisionLevel
from fedward_core.training.data import Labels
from fedward_strategies.recipes.study_file import new_study
from fedward_strategies.stages.agreement import AgreementStage
from fedward_strategies.stages.descent import HeadStage
from fedward_strategies.stages.moments import StandardiseStage
from fedward_strategies.statistics import conformal, decision
from fedward_strategies.statistics.coarse import EDGES, Histogram
from fedward_strategies.statistics.histograms import even_rows, histogram
from fedward_strategies.statistics.noise import NO_NOISE, Privacy
from tests.support.sums import Scored, calibrated, counted, head_layout, summed

STUDY = new_study(name="s", modality="fundus", classes=("well", "ill"), positive="ill")
WIDTH = 120
LAYOUT = head_layout(2, WIDTH)
PRIVACY = Privacy.of(STUDY, 3, 3)


def scored(random, patients, prevalence=0.4, skill=2.0, scale=1.0):
    ill = random.random(patients) < prevalence
    odds = scale * (skill * (ill - 0.5) + random.normal(size=patients))
    return np.column_stack([0 * odds, odds]), Labels(
        np.arange(patients), np.column_stack([~ill, ill])
    )


def federation(random, patients, **how):
    return [Scored(scored(random, patients, **how), scored(random, 50, **how)) for _ in range(3)]


@pytest.mark.parametrize(("patients", "scale"), [(40, 1), (70, 1), (200, 1), (200, 0.05), (200, 8)])
def test_shared_thresholds_keep_their_promise_through_the_noise_and_waste_little(patients, scale):
    random, found = np.random.default_rng(patients), []
    logits, labels = scored(random, 20_000, scale=scale)
    for seed in range(60):
        sites = federation(random, patients, scale=scale)
        thresholds = calibrated(STUDY, sites, seed, evaluates=False).calibration.decision.thresholds
        calls = decision.decided(logits[:, 1], thresholds, np.zeros(len(logits), bool))
        ill = labels.truth[:, 1]
        found.append(
            [
                (calls[ill] != decision.NEGATIVE).mean(),
                (calls[~ill] != decision.POSITIVE).mean(),
                (calls[~ill] == decision.NEGATIVE).mean() < 0.1,
            ]
        )
    sensitivity, specificity, useless = np.mean(found, axis=0)
    assert useless <= {40: 0.5, 70: 0.12, 200: 0.02}[patients]
    assert sensitivity >= 0.95 and specificity >= 0.8
    assert sensitivity <= (0.97 if patients == 200 else 0.995)


def test_a_rare_class_gets_no_threshold_and_no_figures_and_the_study_goes_on():
    state = calibrated(STUDY, federation(np.random.default_rng(0), 100, prevalence=0.02))
    assert state.calibration.decision.thresholds[1] is None
    assert state.calibration.thresholds(0.95)[0] is not None
    assert state.evaluation.auc == (None, None)
    assert state.evaluation.decision.sensitivity is None


@pytest.mark.parametrize(
    ("bins", "patients"),
    [([1500] + [0] * EDGES, 1500), ([90] + [0] * 22 + [-60], 30), ([5] * 24, 30)],
)
def test_histograms_that_no_patients_could_give_are_told_from_real_ones(bins, patients):
    edges, noise = np.linspace(-3, 3, EDGES), np.random.default_rng(0).normal(size=EDGES + 1)
    assert Histogram(edges, 1.25 + noise, 30, 1.0).is_possible(40)
    assert not Histogram(edges, np.array(bins, float), patients, 1.0).is_possible(40)


def test_a_site_that_claims_more_patients_than_it_counted_stops_the_study():
    sites = federation(np.random.default_rng(0), 50)
    sites[0].calibration = scored(np.random.default_rng(1), 500)
    with pytest.raises(FedwardError, match="no patients could give"):
        calibrated(STUDY, sites, patients=150)


def test_a_model_of_pure_noise_is_unfit_and_a_useful_one_is_not():
    random = np.random.default_rng(1)

    def unfit(skill):
        runs = (calibrated(STUDY, federation(random, 80, skill=skill), n) for n in range(40))
        return [state.unfit_reasons for state in runs]

    assert sum(any("chance" in reason for reason in each) for each in unfit(0)) >= 38
    assert not any(unfit(1.2))


def test_epsilon_leaves_enough_to_tell_a_useful_model_from_chance():
    random, study = np.random.default_rng(3), STUDY.model_copy(update={"epsilon": 8})

    def by_chance(skill):
        runs = (calibrated(study, federation(random, 200, skill=skill), n) for n in range(30))
        return sum(any("chance" in reason for reason in run.unfit_reasons) for run in runs)

    assert by_chance(1.5) <= 2
    assert by_chance(0) >= 28


def test_rare_findings_under_epsilon_are_withheld_and_break_nothing():
    findings = [f"finding{n}" for n in range(14)]
    study = new_study(
        name="s", modality="chest-xray", classes=findings, multi_label=True, epsilon=8
    )
    random = np.random.default_rng(4)

    def patients():
        truth = random.random((100, 14)) < np.geomspace(0.3, 0.005, 14)
        return random.normal(size=truth.shape) + truth, Labels(np.arange(100), truth)

    for seed in range(15):
        sites = [Scored(patients(), patients()) for _ in range(3)]
        for each in calibrated(study, sites, seed).evaluation.performance.classes:
            assert each.f1 is None or each.f1.patients >= 10


def test_a_threshold_of_the_shared_model_is_no_fallback_for_a_personal_head():
    level = DecisionLevel(thresholds=(1.0, 2.0), members=(None, 3.0))

    def fallback(personalisation, is_member=True):
        return SiteCalibration(
            release="0" * 64, personalisation=personalisation, is_member=is_member, histograms=()
        ).shared_at(level)

    assert fallback("1" * 64) == (None, 3.0)
    assert fallback(Personalisation().digest()) == (1.0, 3.0)
    assert fallback(Personalisation().digest(), is_member=False) == (1.0, 2.0)


def test_a_model_that_breaks_its_promise_on_the_test_patients_is_unfit():
    random = np.random.default_rng(2)
    sites = [Scored(scored(random, 200, skill=4), scored(random, 200, skill=1)) for _ in range(3)]
    assert any("a target of 95%" in reason for reason in calibrated(STUDY, sites).unfit_reasons)


def test_the_summed_figures_hold_the_pooled_ones_in_their_intervals():
    random = np.random.default_rng(3)
    sites = [Scored(scored(random, 300), scored(random, 300)) for _ in range(3)]
    state = calibrated(STUDY, sites)
    odds = np.concatenate([site.test[0][:, 1] for site in sites])
    ill = np.concatenate([site.test[1].truth[:, 1] for site in sites])
    out = -odds > state.calibration.decision.thresholds[1]
    figures = state.evaluation.decision
    auc = (odds[ill][:, None] > odds[~ill]).mean()
    for found, real in (
        (figures.sensitivity, 1 - out[ill].mean()),
        (figures.cleared, out[~ill].mean()),
        (figures.negative_predictive_value, 1 - ill[out].mean()),
        (figures.auc, auc),
    ):
        assert found.low <= real <= found.high and abs(found.value - real) < 0.02


def features(random, patients, prevalence=0.35, images=1, offset=0.0):
    """Features with a few strong directions, far from zero. A patient's images are much alike."""
    spreads = np.append(3 / np.arange(1, 11), np.full(WIDTH - 10, 0.5))
    ill = random.random(patients) < prevalence
    own = random.normal(size=(patients, WIDTH)) * spreads + np.outer(
        ill, 0.9 * spreads * (np.arange(WIDTH) % 12 == 2)
    )
    rows = np.repeat(np.arange(patients), random.integers(1, images + 1, patients))
    shown = own[rows] + 0.3 * spreads * random.normal(size=(len(rows), WIDTH)) + 5 + offset
    return shown.astype(np.float32), Labels(rows, np.column_stack([~ill, ill])[rows])


def trained(sites, seed, privacy=PRIVACY, kept=None):
    """The head's stage and state, and a function from features to its problem."""
    head, scales = HeadStage(STUDY, LAYOUT, privacy), StandardiseStage(LAYOUT, privacy)
    state = counted(sum(labels.patient_count for _, labels in sites), LAYOUT)
    state = summed(
        [scales], state, lambda s, at: [s.contribution(at, x, y.patients) for x, y in sites], seed
    )
    tensors = LAYOUT.split(state.model.weights)

    def problem(inputs, labels):
        return head.problem((inputs - tensors["head.centre"]) / tensors["head.spread"], labels)

    problems = [problem(*each) for each in kept or sites]
    state = summed([head], state, lambda s, at: [s.contribution(at, p, 0) for p in problems], seed)
    return state.descents["train"], problem


@pytest.mark.parametrize(
    ("sizes", "how"),
    [
        ((300, 150, 70), {}),
        ((900, 500, 300), {"prevalence": 0.08}),
        ((150, 90, 70), {"images": 12}),
        ((400, 300, 14), {}),
    ],
    ids=["usual", "rare disease", "many images a patient", "a very small site"],
)
def test_each_sites_sensitivity_holds_with_left_out_scores(sizes, how):
    random, found = np.random.default_rng(4), []
    new = features(random, 2500, **how | {"prevalence": 1})
    for seed in range(25):
        sites = [features(random, size, **how) for size in sizes]
        descent, problem = trained(sites, seed)
        left_out = []
        for inputs, labels in sites:
            own = problem(inputs, labels)
            logits = own.logits(descent.coefficients) + own.left_out(descent, labels.patients % 5)
            left_out.append(Scored((logits, labels), None))
        shared = calibrated(STUDY, left_out, seed, evaluates=False).calibration.decision.members[1]
        fresh = problem(*new)
        against = -np.diff(fresh.logits(descent.coefficients))[:, 0]
        rows = (
            list(decision.ScoredUnits.of(*e.calibration, STUDY).true_scores())[1] for e in left_out
        )
        limits = [
            conformal.soft_threshold(histogram(*row, conformal.SCORE_EDGES), shared, 0.95, False)
            for row in rows
        ]
        found.append(
            [
                np.average(against <= (np.inf if x is None else x), weights=fresh.weights)
                for x in limits
            ]
        )
    assert np.mean(found, axis=0).min() >= 0.94
    assert np.mean(found) <= 0.985


def test_left_out_scores_lose_a_little_more_than_really_leaving_the_fold_out():
    """Without noise, since a second descent would draw other noise, and that would swamp it."""
    losses = []
    for seed in range(8):
        random = np.random.default_rng(seed)
        sites = [features(random, size) for size in (120, 100, 80)]
        (inputs, labels), (descent, problem) = sites[0], trained(sites, 0, NO_NOISE)
        held, own = labels.patients % 5 == 0, problem(inputs, labels)
        kept = [(inputs[~held], labels.among(~held)), *sites[1:]]
        real = own.logits(trained(sites, 0, NO_NOISE, kept)[0].coefficients - descent.coefficients)
        found = own.left_out(descent, labels.patients % 5)
        sign = np.where(labels.truth[held, 1], -1, 1)
        losses.append([np.mean(sign * np.diff(each)[held, 0]) for each in (found, real)])
    found, real = np.mean(losses, axis=0)
    assert 0 < real <= found <= 1.5 * real


def test_a_patient_with_two_thousand_images_weighs_one():
    random = np.random.default_rng(6)
    sites = [features(random, 100) for _ in range(3)]
    (inputs, labels), rows = sites[0], np.append(np.arange(100), np.zeros(2000, int))
    once = trained(sites, 0, NO_NOISE)[0].coefficients
    often = trained([(inputs[rows], labels.among(rows)), *sites[1:]], 0, NO_NOISE)[0].coefficients
    assert often == pytest.approx(once, abs=0.02 * np.abs(once).max())
    drawn = np.bincount(labels.patients[rows][even_rows(labels.patients[rows], random)])
    assert drawn.min() == drawn.max()


def test_two_standardisations_that_differ_by_a_patient_do_not_give_their_features():
    random, width = np.random.default_rng(7), 2000
    layout, rows = head_layout(2, width), random.normal(size=(301, width)).astype(np.float32)

    def total(count, seed):
        stage, sites = StandardiseStage(layout, PRIVACY), np.array_split(rows[:count], 3)
        state = summed(
            [stage],
            counted(count, layout),
            lambda s, at: [s.contribution(at, each, np.arange(len(each))) for each in sites],
            seed,
        )
        return count * layout.split(state.model.weights)["head.centre"]

    assert abs(np.corrcoef(total(301, 0) - total(300, 1), rows[-1])[0, 1]) < 0.07


@pytest.mark.parametrize("swapped", [None, 0, 1, 2])
def test_swapped_labels_at_any_site_stop_the_study_and_honest_ones_never_do(swapped):
    random, stopped = np.random.default_rng(8), 0
    for seed in range(20):
        sites = [features(random, size, offset=n) for n, size in enumerate((300, 150, 80))]
        if swapped is not None:
            inputs, labels = sites[swapped]
            sites[swapped] = inputs, Labels(labels.patients, ~labels.truth)
        stage = AgreementStage(STUDY, LAYOUT, PRIVACY)
        try:
            summed(
                [stage],
                counted(530),
                lambda s, at, e=sites: [s.contribution(at, *x) for x in e],
                seed,
            )
        except Refusal as refusal:
            assert refusal.code == Code.LABELS_DISAGREE and "well against ill" in refusal.detail
            stopped += 1
    assert stopped == 0 if swapped is None else stopped >= 18


@pytest.mark.parametrize(("skill", "least", "most"), [(-1.6, 0.85, 1), (0, 0, 0.035)])
def test_a_small_site_with_many_images_a_patient_notices_a_swap_and_not_chance(skill, least, most):
    random, stopped, runs = np.random.default_rng(3), 0, 400
    stage, patients = AgreementStage(STUDY, LAYOUT, PRIVACY), np.repeat(np.arange(26), 12)
    ill, sign = patients % 2 == 0, np.eye(WIDTH)[0]
    labels, others = Labels(patients, np.column_stack([~ill, ill])), 1e4 * np.outer([-1, 1], sign)
    state = replace(counted(530).after_sum(stage.name), memory=(others.ravel(),))
    for _ in range(runs):
        own = random.normal(size=(26, WIDTH))[patients] + skill * np.outer(ill, sign)
        try:
            images = own + 2 * random.normal(size=own.shape)
            stage.contribution(state, images.astype(np.float32), labels)
        except Refusal:
            stopped += 1
    assert least <= stopped / runs <= most

import math
from itertools import product

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from fedward_core.training.data import Labels
from fedward_strategies.recipes.study_file import new_study
from fedward_strategies.stages.released import fine_histograms
from fedward_strategies.statistics import conformal
from fedward_strategies.statistics.noise import NO_NOISE
from fedward_strategies.statistics.task import SINGLE_LABEL, task_of
from tests.support.sums import Scored, calibrated
from tests.support.tasks import task_for

STUDY = new_study(name="s", modality="echo", classes=("a", "b", "c"))
FINDINGS = STUDY.model_copy(update={"multi_label": True})


def draw(random, patients, strength=2.0):
    truth = np.eye(3, dtype=bool)[np.arange(patients) % 3]
    return strength * truth + random.normal(size=truth.shape), Labels(np.arange(patients), truth)


def calibration_of(sites, study=STUDY, seed=None):
    """From the calibration round's sums, which carry noise if there is a `seed`."""
    scored = [Scored(each, None) for each in sites]
    privacy = NO_NOISE if seed is None else None
    return calibrated(study, scored, seed, privacy, evaluates=False).calibration


def shared(sites, study=STUDY, seed=None):
    return calibration_of(sites, study, seed).thresholds(0.95)


def coverage(thresholds, logits, cases, study=STUDY):
    sets = conformal.prediction_sets(logits, thresholds, task_of(study))
    true = task_of(study).true_outcomes(cases.truth)
    return (sets & true).sum(axis=0) / true.sum(axis=0)


def test_a_score_is_the_log_odds_against_a_class_even_when_softmax_saturates():
    logits = np.array([[900.0, 0, -3], [1, 2, 3]])
    expected = [[logsumexp(np.delete(row, c)) - row[c] for c in range(3)] for row in logits]
    assert SINGLE_LABEL.scores(logits) == pytest.approx(np.array(expected))


def test_without_noise_a_summed_threshold_is_the_pooled_order_statistic_rounded_up():
    random = np.random.default_rng(0)
    sites = [draw(random, patients) for patients in (60, 240, 900)]
    fine = sum(conformal.score_histograms(*site, STUDY) for site in sites)
    of_protocol_1 = fine_histograms.shared_thresholds(fine, STUDY, 0.95)
    for index, threshold in enumerate(shared(sites)):
        pooled = np.sort(
            np.concatenate(
                [SINGLE_LABEL.scores(z)[cases.truth[:, index], index] for z, cases in sites]
            )
        )
        exact = pooled[math.ceil(0.95 * len(pooled) + 1) - 1]
        assert exact <= threshold and (pooled <= threshold).mean() <= 0.97
        assert of_protocol_1[index] == conformal.SCORE_EDGES[exact <= conformal.SCORE_EDGES][0]


@pytest.mark.parametrize("images", [1, 3, 10])
@pytest.mark.parametrize("patients", [0, 18, 19, 20])
def test_patients_are_counted_however_many_images_each_has(patients, images):
    truth = np.tile([True, False, False], (patients * images, 1))
    logits = np.random.default_rng(0).normal(size=truth.shape)
    cases = Labels(np.repeat(np.arange(patients), images), truth)
    others = draw(np.random.default_rng(1), 30)
    threshold = shared([(logits, cases), (others[0][1::3], others[1].among(slice(1, None, 3)))])[0]
    if patients < 20:
        assert threshold is None
    else:
        assert 0 <= threshold - SINGLE_LABEL.scores(logits)[:, 0].max() < 0.5
    own = conformal.site_thresholds(
        conformal.score_histograms(logits, cases, STUDY), (-9.0,) * 3, STUDY, 0.95
    )
    assert own[0] == pytest.approx(SINGLE_LABEL.scores(logits)[:, 0].max(initial=-9), abs=0.1)


def test_shared_thresholds_cover_the_mixture_and_the_sites_rule_covers_the_hard_site():
    random = np.random.default_rng(1)
    strengths, sizes = (3.0, 2.5, 0.8), (600, 300, 90)
    fresh = [draw(random, 6000, strength) for strength in strengths]
    under_shared, under_own = [], []
    for seed in range(100):
        sites = [draw(random, size, each) for size, each in zip(sizes, strengths, strict=True)]
        thresholds = shared(sites, seed=seed)
        histograms = conformal.score_histograms(*sites[2], STUDY)
        own = conformal.site_thresholds(histograms, thresholds, STUDY, 0.95)
        under_shared.append([coverage(thresholds, *site) for site in fresh])
        under_own.append(coverage(own, *fresh[2]))
    by_site = np.mean(under_shared, axis=0)
    assert np.average(by_site, axis=0, weights=sizes) == pytest.approx(0.96, abs=0.01)
    assert by_site[2].max() < 0.8
    assert np.mean(under_own, axis=0) == pytest.approx(0.965, abs=0.015)


def test_many_images_of_easy_patients_do_not_erode_coverage():
    random = np.random.default_rng(2)

    def sample(patients, frames_if_easy):
        easy = random.random(patients) < 0.5
        who = np.repeat(np.arange(patients), np.where(easy, frames_if_easy, 1))
        truth = np.eye(3, dtype=bool)[who % 3]
        logits = np.where(easy[who], 5, 1)[:, None] * truth + random.normal(size=truth.shape)
        return logits, Labels(who, truth)

    fresh = sample(9000, 1)
    runs = [coverage(shared([sample(300, 20)], seed=seed), *fresh) for seed in range(30)]
    assert 0.95 <= np.mean(runs) < 0.98


def test_multi_label_sets_cover_a_rare_finding_as_well_as_its_absence():
    random = np.random.default_rng(3)

    def sample(patients):
        truth = random.random((patients, 3)) < [0.1, 0.3, 0.5]
        return 1.5 * truth - 2 + random.normal(size=truth.shape), Labels(np.arange(patients), truth)

    fresh = sample(30_000)
    runs = [coverage(shared([sample(1000)], FINDINGS, n), *fresh, FINDINGS) for n in range(40)]
    assert np.mean(runs, axis=0) == pytest.approx(0.962, abs=0.016)


def test_an_overall_guarantee_has_one_threshold():
    random = np.random.default_rng(4)
    thresholds = shared([draw(random, 6000)], STUDY.model_copy(update={"guarantee": "overall"}))
    assert len(set(thresholds)) == 1
    assert coverage(thresholds, *draw(random, 30_000)).mean() == pytest.approx(0.95, abs=0.01)


@pytest.mark.parametrize(
    ("patients", "fallback", "expected"),
    [
        (0, 9.0, 9.0),
        (5, -9.0, "largest"),
        (5, None, None),
        (19, -9.0, "largest"),
        (18, 9.0, 9.0),
        (19, 9.0, "largest"),
        (19, None, "largest"),
        (100, 9.0, "own"),
        (100, None, "own"),
    ],
)
def test_a_site_goes_by_its_own_scores_once_they_give_the_guarantee(patients, fallback, expected):
    logits, cases = draw(np.random.default_rng(5), 3 * patients)
    histograms = conformal.score_histograms(logits, cases, STUDY)
    found = conformal.site_thresholds(histograms, (fallback,) * 3, STUDY, 0.95)[0]
    ordered = np.sort(SINGLE_LABEL.scores(logits)[cases.truth[:, 0], 0])
    if isinstance(expected, str):
        assert 0 <= found - ordered[-1 if expected == "largest" else 95] < 0.05
    else:
        assert found == expected


def test_the_patients_needed_and_the_weaker_promise():
    assert [conformal.patients_needed(c) for c in (0.8, 0.9, 0.95, 0.99)] == [4, 9, 19, 99]
    assert [conformal.site_guarantee(n, 0.95) for n in (0, 9, 19, 500)] == [0, 0.9, 0.95, 0.95]


@pytest.mark.parametrize("patients", [0, 18, 19])
def test_strict_mode_never_rules_out_a_class_with_too_few_patients(patients):
    histograms = conformal.score_histograms(*draw(np.random.default_rng(6), 3 * patients), STUDY)
    strict, usual = (
        conformal.site_thresholds(histograms, (0.0,) * 3, STUDY, 0.95, each)
        for each in (True, False)
    )
    assert None not in usual
    assert strict == (usual if patients == 19 else (None,) * 3)


def test_every_site_is_covered_with_sets_no_larger_than_by_calibrating_alone():
    random = np.random.default_rng(7)
    strengths, sizes = (1.5, 3.0, 1.0, 2.0), (600, 120, 60, 24)
    fresh = [draw(random, 3000, strength) for strength in strengths]
    confidences, covered = np.array([0.8, 0.9, 0.95]), []
    for seed in range(100):
        sites = [draw(random, size, each) for size, each in zip(sizes, strengths, strict=True)]
        calibration = calibration_of(sites, seed=seed)
        for ((logits, cases), new), confidence in product(
            zip(sites, fresh, strict=True), confidences.tolist()
        ):
            fallback = calibration.thresholds(confidence)
            histograms = conformal.score_histograms(logits, cases, STUDY)
            own = conformal.site_thresholds(histograms, fallback, STUDY, confidence)
            covered.append(coverage(own, *new).mean())
            # Plain split conformal prediction: past the last score, the class is always in.
            ordered = np.append(np.sort(SINGLE_LABEL.scores(logits)[::3, 0]), np.inf)
            alone = ordered[math.ceil(round(confidence * len(ordered), 9)) - 1]
            assert np.searchsorted(conformal.SCORE_EDGES, alone) >= np.searchsorted(
                conformal.SCORE_EDGES, np.inf if own[0] is None else own[0]
            )
    assert (np.reshape(covered, (-1, len(sizes), 3)).mean(axis=0) >= confidences - 0.01).all()


def test_shared_sets_agree_with_pooled_crepes():
    crepes = pytest.importorskip("crepes")
    random = np.random.default_rng(8)
    sites = [draw(random, *each) for each in ((600, 1.5), (2400, 2.0), (9000, 2.5))]
    pooled = np.concatenate([1 - softmax(z, axis=1)[cases.truth] for z, cases in sites])
    labels = np.concatenate([cases.truth.argmax(axis=1) for _, cases in sites])
    logits = draw(random, 3000)[0]
    theirs = np.column_stack(
        [
            crepes.ConformalClassifier()
            .fit(pooled[labels == index])
            .predict_set(1 - softmax(logits, axis=1)[:, [index]], smoothing=False, confidence=0.95)
            for index in range(3)
        ]
    ).astype(bool)
    ours = conformal.prediction_sets(logits, shared(sites), SINGLE_LABEL)
    assert (ours == theirs).all(axis=1).mean() >= 0.98
    assert (ours >= theirs).all()


@pytest.mark.parametrize("study", [STUDY, FINDINGS])
def test_credibility_from_released_quantiles_is_near_the_exact_p_value(study):
    random, multi_label = np.random.default_rng(9), study.multi_label
    (logits, cases), new = draw(random, 3000), draw(random, 500)[0]
    quantiles = calibration_of([(logits, cases)], study, seed=0).score_quantiles
    true = task_for(multi_label).true_outcomes(cases.truth)
    exact = np.column_stack(
        [
            (1 + (old[is_true] >= each[:, None]).sum(axis=1)) / (is_true.sum() + 1)
            for old, is_true, each in zip(
                task_for(multi_label).scores(logits).T,
                true.T,
                task_for(multi_label).scores(new).T,
                strict=True,
            )
        ]
    )
    expected = (
        exact.reshape(500, 3, 2).max(axis=2).mean(axis=1) if multi_label else exact.max(axis=1)
    )
    excess = conformal.credibility(new, quantiles, task_for(multi_label)) - expected
    assert -0.02 <= excess.min() <= excess.max() <= 0.07


@pytest.mark.parametrize(
    ("patients", "cuts"), [(0, 0), (3, 0), (19, 0), (20, 1), (39, 2), (900, 19)]
)
def test_released_quantiles_cut_no_part_under_ten_patients(patients, cuts):
    calibration = calibration_of([draw(np.random.default_rng(10), 3 * patients + 1)])
    assert [len(each) for each in calibration.score_quantiles[1:]] == [cuts] * 2

"""The margin and the intervals keep their promises, and agree with MAPIE."""

from types import SimpleNamespace

import numpy as np
import pytest
from mapie.regression import SplitConformalRegressor
from mapie.risk_control import SemanticSegmentationController
from scipy.special import expit
from sklearn.linear_model import LinearRegression

from fedward_client.tasks.results import site_calibration
from fedward_core.training.data import Outputs
from fedward_strategies.recipes.study_file import new_study
from fedward_strategies.statistics.conformal import (
    SCORE_EDGES,
    site_guarantee,
    site_thresholds,
    threshold_at,
)
from fedward_strategies.statistics.decision import NEGATIVE
from fedward_strategies.statistics.noise import NO_NOISE, Privacy
from fedward_strategies.tasks.closing import TaskCalibrateStage
from fedward_strategies.tasks.numbers import ScoredNumbers, TargetScale, reach
from fedward_strategies.tasks.outlines import ScoredOutlines
from tests.support.sums import counted, summed

WRITTEN = {"name": "s", "modality": "echo", "confidence": 0.9}
OUTLINES = new_study(task="segmentation", classes=["a"], **WRITTEN)
NUMBERS = new_study(task="regression", target="x", positive={"at_most": 40}, **WRITTEN)
SCALE = TargetScale(45, 12)
SITES = ((60, 1.0), (30, 1.5), (24, 2.5))
"""Each one's calibration patients, and how badly the model does there."""


def images(count, difficulty, random):
    """Logits and masks of discs. Some images are much harder than others."""
    down, across = np.indices((10, 10)) - 4.5
    masks = np.hypot(down, across) < random.uniform(1, 4, (count, 1, 1))
    doubt = difficulty * random.exponential(size=(count, 1, 1))
    logits = np.where(masks, 3 - doubt, -3) + random.normal(size=masks.shape)
    return logits[:, None].astype(np.float32), masks.astype(np.uint8)


def outlines(count, difficulty, random):
    return ScoredOutlines.of(
        OUTLINES, zip(*images(count, difficulty, random), strict=True), np.arange(count)
    )


def numbers(count, difficulty, random):
    truth, rows = random.normal(45, 12, count), np.arange(count)
    values = truth + 2 * difficulty * random.standard_t(4, count)
    return ScoredNumbers(NUMBERS, SCALE, rows, rows, truth, values, np.ones(count))


def calibrated(sites, privacy, seed=0):
    """A manifest with what the real calibration round makes of the sites, and their own rules."""
    study = sites[0].study

    def contributions(stage, state):
        for each in sites:
            ones = np.ones((len(each.patients), 1))
            yield stage.contribution_of(state, each, Outputs(ones, ones, ones[:, 0]), each.patients)

    stage = TaskCalibrateStage(study, privacy, type(sites[0]))
    state = summed([stage], counted(sum(len(e.patients) for e in sites)), contributions, seed)
    manifest = SimpleNamespace(
        calibration=state.calibration, charter=SimpleNamespace(study=study), digest=lambda: "0" * 64
    )
    return manifest, [site_calibration(manifest, each, is_member=True) for each in sites]


@pytest.mark.parametrize("confidence", [0.8, 0.9, 0.95])
def test_a_sites_margin_is_mapies_conformal_risk_control(confidence):
    logits, masks = images(80, 2, np.random.default_rng(0))
    scored = ScoredOutlines.of(OUTLINES, zip(logits, masks, strict=True), np.arange(80))
    ours = threshold_at(scored.histograms()[0], confidence * 81)
    oracle = SemanticSegmentationController(
        lambda rows: expit(logits[np.ravel(rows)].astype(float)),
        method="crc",
        target_level=confidence,
        predict_params=expit(SCORE_EDGES[np.abs(SCORE_EDGES) < 9]),
    ).calibrate(np.arange(80)[:, None], masks.reshape(80, -1))
    assert expit(-ours) == pytest.approx(oracle.best_predict_param[0], rel=1e-4)


@pytest.mark.parametrize("count", [19, 57, 400])
def test_a_sites_interval_is_mapies_split_conformal(count):
    scored = numbers(count, 2, np.random.default_rng(count))
    manifest, (own,) = calibrated([scored], NO_NOISE)
    identity = LinearRegression().fit([[0], [1]], [0, 1])
    oracle = SplitConformalRegressor(identity, 0.9).conformalize(
        scored.values[:, None], scored.truth
    )
    theirs = oracle.predict_interval([[0]])[1][0, 1, 0]
    # Ours is rounded up to the next bin.
    assert theirs <= reach(SCALE, own.thresholds(manifest, 0.9)) <= theirs + 0.02 * SCALE.spread
    assert reach(SCALE, manifest.calibration.thresholds(0.9)) >= theirs


def test_an_accurate_model_decides_at_the_cutoff_itself():
    random = np.random.default_rng(0)
    manifest, rules = calibrated([numbers(100, 0.2, random) for _ in SITES], Privacy(3, 3))
    assert manifest.calibration.decision.thresholds == (0, 0)
    assert rules[0].decision_thresholds(manifest) == pytest.approx((0, 0), abs=0.011)


def test_a_site_with_too_few_patients_keeps_its_smaller_promise_with_a_narrower_margin():
    random, held, narrower = np.random.default_rng(0), [], []
    everyone = outlines(200, 2.5, random)
    for _ in range(100):
        few = everyone.among(random.permutation(200) < 5).histograms()
        # The federation's threshold is of no help here.
        thresholds = site_thresholds(few, (-9.0,), OUTLINES, 0.9)
        held.append(everyone.within_margin(thresholds)[0].mean())
        narrower.append(thresholds[0] < threshold_at(few[0], 5))
    assert np.mean(held) > site_guarantee(5, 0.9, of_a_margin=True) == 0.75 and all(narrower)


def test_a_patient_with_many_images_weighs_one():
    logits, masks = images(30, 2, np.random.default_rng(1))
    rows = np.append(np.arange(30), np.zeros(200, int))
    once, often = (
        ScoredOutlines.of(OUTLINES, zip(logits[r], masks[r], strict=True), r).histograms()
        for r in (rows[:30], rows)
    )
    assert np.abs(once - often).max() <= 1


@pytest.mark.parametrize("made", [outlines, numbers])
def test_under_the_default_noise_every_site_and_the_federation_get_their_coverage(made):
    random, shared, own, kept = np.random.default_rng(0), [], [], []
    # Calibration patients are drawn from the very population whose coverage is then exact.
    everyone = [made(400, difficulty, random) for _, difficulty in SITES]
    nobody = np.zeros(400, bool)

    def coverage(scored, thresholds):
        return scored.shares(thresholds, nobody)["coverage", ""].values.mean()

    for seed in range(50):
        sites = [
            e.among(random.permutation(400) < n) for e, (n, _) in zip(everyone, SITES, strict=True)
        ]
        manifest, rules = calibrated(sites, Privacy(3, 3), seed)
        under_shared = [coverage(each, manifest.calibration.thresholds(0.9)) for each in everyone]
        shared.append(np.average(under_shared, weights=[n for n, _ in SITES]))
        pairs = list(zip(everyone, rules, strict=True))
        own.append([coverage(each, rule.thresholds(manifest, 0.9)) for each, rule in pairs])
        if made is numbers:
            units, calls = everyone[0].calls(rules[0].decision_thresholds(manifest), nobody)
            assert not (units.log_odds[calls == NEGATIVE] > 0).any()
            kept.append(np.mean(calls[units.positive] != NEGATIVE))
    assert 0.895 < np.mean(shared) < 0.95
    assert all(0.885 < each < 0.95 for each in np.mean(own, axis=0))
    assert made is outlines or np.mean(kept) > 0.89

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest, norm
from sklearn.metrics import log_loss, roc_auc_score

from fedward_core.training.data import Labels
from fedward_strategies.stages.scale import TEMPERATURES, best_temperature
from fedward_strategies.statistics import baselines, metrics
from fedward_strategies.statistics.task import SINGLE_LABEL


def draw(random, patients):
    """Labels drawn from the logits' own probabilities, so a temperature of one is right."""
    logits = 2 * random.normal(size=(patients, 3))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    return logits, Labels(np.arange(patients), np.eye(3, dtype=bool)[labels])


def test_a_sites_auc_is_exact_with_ties_and_absent_without_both_sides():
    random = np.random.default_rng(1)
    truth = random.random(200) < 0.3
    values = (truth + random.normal(size=200)).round()
    assert metrics.area(metrics.exact_roc(values, truth)) == pytest.approx(
        roc_auc_score(truth, values)
    )
    assert metrics.exact_roc(values, np.zeros(200, bool)) is None


@pytest.mark.parametrize(("positives", "negatives"), [(3, 10), (20, 60)])
def test_the_auc_interval_holds_the_true_value(positives, negatives):
    random = np.random.default_rng(2)
    truth = np.arange(positives + negatives) < positives
    held = []
    for _ in range(600):
        auc = metrics.area(metrics.exact_roc(1.5 * truth + random.normal(size=len(truth)), truth))
        estimate = metrics.auc_estimate(auc, positives, negatives)
        held.append(estimate.low <= norm.cdf(1.5 / np.sqrt(2)) <= estimate.high)
    assert 0.93 <= np.mean(held) < 1


def test_a_rate_weighs_patients_equally_and_has_wilsons_interval():
    patients = np.array([0] * 50 + [1, 2, 3])
    rate = metrics.patient_rate(patients != 0, patients)
    expected = binomtest(3, 4).proportion_ci(method="wilson")
    assert (rate.value, rate.low, rate.high, rate.patients) == pytest.approx((0.75, *expected, 4))


def test_the_loss_is_cross_entropy():
    logits, cases = draw(np.random.default_rng(3), 100)
    expected = log_loss(cases.truth, softmax(logits, axis=1), normalize=False)
    assert SINGLE_LABEL.summed_loss(logits, cases) == pytest.approx(expected)


@pytest.mark.parametrize("overconfidence", [0.4, 1, 3])
def test_the_temperature_undoes_overconfidence(overconfidence):
    logits, cases = draw(np.random.default_rng(4), 8000)
    losses = [SINGLE_LABEL.summed_loss(overconfidence * logits / t, cases) for t in TEMPERATURES]
    assert best_temperature(np.array(losses) / 8000) == pytest.approx(overconfidence, rel=0.04)


def test_faint_logits_are_not_flattened_further():
    logits, cases = draw(np.random.default_rng(4), 50)
    losses = np.array([SINGLE_LABEL.summed_loss(-0.003 * logits / t, cases) for t in TEMPERATURES])
    assert losses.argmin() == len(losses) - 1
    assert best_temperature(losses / 50) == 1


def test_summed_moments_give_the_pooled_scaling_by_patient():
    points = np.random.default_rng(5).normal(3, 2, (90, 4)).astype(np.float32)
    repeated = np.repeat(np.arange(30), 5)
    total = baselines.moments(points[repeated], repeated)
    total += baselines.moments(points[30:], np.arange(60))
    scaling = baselines.scaling_from(total)
    assert scaling.mean == pytest.approx(points.mean(axis=0), rel=1e-5)
    assert scaling.variance == pytest.approx(points.var(axis=0), rel=1e-4)


@pytest.mark.parametrize("patients", [10, 19, 35, 3000])
def test_a_released_baseline_has_no_bin_under_ten_patients(patients):
    values = np.random.default_rng(6).lognormal(-6, 1, patients)
    measured = dict.fromkeys(baselines.EDGES, values)
    found = baselines.baselines_from(baselines.measure_histograms(measured, np.arange(patients)))
    counts = np.bincount(np.searchsorted(found.uncertainty.edges, values))
    assert counts.min() >= 10
    assert found.uncertainty.shares == pytest.approx(counts / patients)
    exact = np.quantile(values, 0.95, method="inverted_cdf")
    assert exact <= found.uncertainty.p95 <= 1.03 * exact

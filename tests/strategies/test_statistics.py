from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest, norm
from sklearn.metrics import log_loss, roc_auc_score

from fedward_core.training.data import Labels
from fedward_strategies.recipes.study_file import new_study
from fedward_strategies.stages.moments import ScaleStage
from fedward_strategies.stages.temperature import TemperatureStage
from fedward_strategies.statistics import coarse, metrics
from fedward_strategies.statistics.coarse import EDGES
from fedward_strategies.statistics.noise import Privacy
from fedward_strategies.statistics.task import SINGLE_LABEL
from tests.support.sums import counted, head_layout, summed

STUDY = new_study(name="s", modality="echo", classes=("a", "b", "c"))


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


def temperature_for(logits, cases):
    site = SimpleNamespace(cases=lambda _: cases, outputs=lambda _: SimpleNamespace(logits=logits))
    stage = TemperatureStage(STUDY, Privacy.of(STUDY, 1, 1))
    return summed([stage], counted(len(cases)), lambda s, _: [s.contribution(site)]).temperature


@pytest.mark.parametrize("overconfidence", [0.4, 1, 3])
def test_the_temperature_undoes_overconfidence(overconfidence):
    logits, cases = draw(np.random.default_rng(4), 8000)
    assert temperature_for(overconfidence * logits, cases) == pytest.approx(overconfidence, rel=0.2)


def test_faint_logits_are_not_flattened_further():
    logits, cases = draw(np.random.default_rng(4), 50)
    assert temperature_for(-0.003 * logits, cases) == 1


@pytest.mark.parametrize(("epsilon", "scale"), [(None, 1e-2), (None, 1), (None, 300), (8, 1)])
def test_noisy_moments_give_the_pooled_scaling_by_patient(epsilon, scale):
    random, layout = np.random.default_rng(5), head_layout(2, 8)
    points = (scale * random.normal(random.normal(size=8), 0.4, (6000, 8))).astype(np.float32)
    repeated = np.append(np.arange(2000), np.zeros(5000, int))
    sites = [(points[repeated], repeated), (points[2000:], np.arange(4000))]
    stage = ScaleStage(layout, Privacy.of(STUDY.model_copy(update={"epsilon": epsilon}), 2, 2))
    state = summed([stage], counted(6000), lambda s, at: [s.contribution(at, *e) for e in sites])
    assert state.scaling.mean == pytest.approx(points.mean(axis=0), abs=0.05 * scale)
    assert state.scaling.variance == pytest.approx(points.var(axis=0), rel=0.25)


@pytest.mark.parametrize("patients", [25, 60, 3000])
def test_a_released_baseline_has_no_bin_under_ten_patients(patients):
    values, edges = np.random.default_rng(6).normal(size=patients), np.linspace(-3, 3, EDGES)
    *bins, count = coarse.counted(values, np.arange(patients), edges)
    found = coarse.Histogram(edges, np.array(bins), count, 0).baseline(0, 0)
    counts = np.bincount(np.searchsorted(found.edges, values))
    assert counts.min() >= 10
    assert found.shares == pytest.approx(counts / patients)


def test_sites_concordances_add_up_to_the_mean_of_their_aucs():
    random = np.random.default_rng(7)
    truth = random.random(200) < 0.3
    values = (truth + random.normal(size=200)).round()
    excess, weight = metrics.concordance(values, truth, np.arange(200))
    assert 0.5 + excess / weight == pytest.approx(roc_auc_score(truth, values))
    assert metrics.concordance(values, truth | True, np.arange(200)) == (0, 0)

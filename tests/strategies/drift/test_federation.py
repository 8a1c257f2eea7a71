from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import ks_2samp

from fedward_core.study.release import Calibration, Level
from fedward_core.training.data import Outputs
from fedward_strategies.drift.federation import Grade, federation_distance
from fedward_strategies.recipes.study_file import new_study
from fedward_strategies.stages.released import fine_histograms as fine
from fedward_strategies.statistics import baselines, conformal
from fedward_strategies.statistics.histograms import histogram
from fedward_strategies.statistics.task import SINGLE_LABEL
from tests.strategies.drift.world import World
from tests.support.tasks import task_for


def measure_histograms(measured, patients):
    edges = fine.EDGES | fine.CONFORMAL_EDGES
    return np.array([histogram(values, patients, edges[name]) for name, values in measured.items()])


class Federation(World):
    """Its baselines are exact, as the first release's were, so that a test sees the grade alone."""

    def __init__(self, seed, patients=300, multi_label=False):
        super().__init__(seed, multi_label)
        outputs, cases = self.patients(patients)
        self.measured = baselines.measures(outputs, self.scaling, task_for(multi_label))
        shared = fine.baselines_from(measure_histograms(self.measured, cases.patients))
        self.study = new_study(name="s", modality="echo", classes=[*"abc"], multi_label=multi_label)
        histograms = conformal.score_histograms(outputs.logits, cases, self.study)
        thresholds = fine.shared_thresholds(histograms, self.study, 0.95)
        quantiles = fine.score_quantiles(histograms, self.study)
        second = baselines.conformal_measures(
            outputs.logits, thresholds, quantiles, task_for(multi_label)
        )
        self.calibration = Calibration(
            temperature=1,
            scaling=self.scaling,
            levels=[Level(confidence=0.95, thresholds=thresholds, members=thresholds)],
            baselines=fine.with_conformal(shared, measure_histograms(second, cases.patients)),
            score_quantiles=quantiles,
        )

    def distance(self, outputs, patients, training=None):
        return federation_distance(outputs, patients, self.calibration, self.study, training)

    def batch(self, count, training=None, **how):
        outputs, cases = self.patients(count, **how)
        return self.distance(outputs, cases.patients, training)


@pytest.mark.parametrize(("patients", "batches"), [(8, 100), (200, 20), (20_000, 1)])
def test_an_unchanged_batch_is_near_at_any_size(patients, batches):
    federation = Federation(1)
    grades = [federation.batch(patients).grade for _ in range(batches)]
    assert grades.count(Grade.NEAR) >= 0.97 * batches


@pytest.mark.parametrize("multi_label", [False, True])
def test_the_grade_rises_with_the_shift(multi_label):
    federation = Federation(2, multi_label=multi_label)
    grades = [federation.batch(300, offset=offset).grade for offset in (0.1, 0.7, 3)]
    assert grades == [Grade.NEAR, Grade.SHIFTED, Grade.FAR]


def test_the_shares_past_the_shared_thresholds_are_the_nominal_ones():
    found = Federation(3, patients=5000).batch(5000)
    assert found.unfamiliar.value == pytest.approx(0.01, abs=0.006)
    assert found.uncertain.value == pytest.approx(0.05, abs=0.015)


def test_the_gap_from_released_bins_is_close_to_that_from_raw_values():
    federation = Federation(4, patients=1000)
    outputs, cases = federation.patients(400, spread=1.2)
    found = federation.distance(outputs, cases.patients)
    for name, values in baselines.measures(outputs, federation.scaling, SINGLE_LABEL).items():
        exact = ks_2samp(values, federation.measured[name]).statistic
        assert exact - 0.04 <= found.measures[name].gap.value <= exact + 1e-9


def test_the_gaps_interval_allows_for_a_small_baseline():
    gaps = [Federation(seed, patients=50).batch(2000).measures["entropy"].gap for seed in range(40)]
    assert sum(gap.low > 0 for gap in gaps) <= 2


@pytest.mark.parametrize("patients", [2, 10, 100])
def test_the_mean_distances_interval_holds_the_true_distance(patients):
    federation = Federation(6)
    true = federation.batch(20_000, offset=0.7).mean_distance.value
    found = [federation.batch(patients, offset=0.7, images=2).mean_distance for _ in range(100)]
    assert sum(each.low <= true <= each.high for each in found) >= 90


def test_one_patient_with_many_odd_images_counts_once():
    federation = Federation(5)
    usual, odd = federation.patients(49)[0], federation.patients(1, images=500, offset=6)[0]
    together = Outputs(*(np.concatenate([vars(usual)[k], vars(odd)[k]]) for k in vars(usual)))
    found = federation.distance(together, np.append(np.arange(49), np.full(500, 49)))
    assert found.grade == Grade.NEAR
    assert found.unfamiliar.patients == 50
    assert 0.02 <= found.unfamiliar.value + 1e-9 <= 0.08


@pytest.mark.parametrize("multi_label", [False, True])
def test_vaguer_predictions_show_in_credibility_and_set_size(multi_label):
    federation = Federation(7, patients=1000, multi_label=multi_label)
    outputs, cases = federation.patients(1000)
    vague = replace(outputs, logits=outputs.logits / 30)
    usual, changed = (federation.distance(each, cases.patients) for each in (outputs, vague))
    for name in ("credibility", "set_size"):
        assert usual.measures[name].gap.low == 0 < changed.measures[name].gap.low
        assert min(getattr(federation.calibration.baselines, name).shares) >= 10 / 1000


@pytest.mark.parametrize("taught", [12, 200])
def test_a_member_is_near_while_like_its_own_training_images_and_no_longer(taught):
    federation = Federation(8)
    outputs, cases = federation.patients(taught, offset=0.6)
    training = (outputs.embeddings, cases.patients)
    assert federation.batch(200, offset=0.6).grade == Grade.SHIFTED
    assert federation.batch(200, training, offset=0.6).grade == Grade.NEAR
    # As far from the federation, in another direction; and the same mean, but widely scattered.
    assert federation.batch(200, training, offset=-0.6).grade == Grade.SHIFTED
    assert federation.batch(200, training, offset=0.6, spread=1.5).grade != Grade.NEAR


def test_a_few_training_patients_excuse_nothing():
    federation = Federation(9)
    outputs, cases = federation.patients(9, images=20, offset=0.6)
    found = federation.batch(200, (outputs.embeddings, cases.patients), offset=0.6)
    assert (found.grade, found.own_distance) == (Grade.SHIFTED, None)

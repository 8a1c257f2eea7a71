import numpy as np
import pytest
from scipy.stats import ks_2samp

from fedward_core.local import Outputs
from fedward_core.release import Calibration
from fedward_strategies import baselines
from fedward_strategies.drift.federation import Grade, federation_distance
from tests.strategies.drift.world import World


class Federation(World):
    def __init__(self, seed, patients=300, multi_label=False):
        super().__init__(seed, multi_label)
        outputs, cases = self.patients(patients)
        self.measured = baselines.measures(outputs, self.scaling, multi_label)
        shared = baselines.baselines_from(
            baselines.measure_histograms(self.measured, cases.patients)
        )
        self.calibration = Calibration(
            temperature=1, scaling=self.scaling, levels=(), baselines=shared
        )

    def distance(self, outputs, patients):
        return federation_distance(outputs, patients, self.calibration, self.multi_label)

    def batch(self, count, **how):
        outputs, cases = self.patients(count, **how)
        return self.distance(outputs, cases.patients)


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
    for name, values in baselines.measures(outputs, federation.scaling, False).items():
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

from collections import Counter

import pytest

from fedward_core.study.splits import Split, split_of

PATIENTS = [f"{number:07}" for number in range(20_000)]


def test_a_fifth_of_patients_test_and_a_fifth_calibrate():
    counts = Counter(split_of(patient, 0) for patient in PATIENTS)
    shares = [counts[split] / len(PATIENTS) for split in Split]
    assert shares == pytest.approx([0.52, 0.08, 0.2, 0.2], abs=0.01)


def test_seeds_split_independently():
    both = sum(split_of(p, 0) == split_of(p, 1) == Split.TEST for p in PATIENTS)
    assert both / len(PATIENTS) == pytest.approx(0.04, abs=0.005)

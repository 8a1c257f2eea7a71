"""Personalisation, and the paired interval that says what it and the federation gained."""

import tracemalloc

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from fedward_client.training.personalisation import Personalisation
from fedward_core.errors import InputError
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels
from fedward_strategies.statistics.metrics import auc_difference
from fedward_strategies.statistics.personal_head import (
    PersonalHead,
    ScoredExamples,
    choose_head,
)
from tests.support.learners import learner_of, tiny_study


def seen(random, patients, own_signal):
    """The shared model reads feature 0 perfectly. Feature 1 tells the classes apart only here."""
    ill = np.arange(patients) % 2 == 0
    features = random.normal(size=(patients, 8)).astype(np.float32)
    features[:, :2] += np.outer(ill - 0.5, [1, own_signal])
    logits = np.column_stack([np.zeros(patients), features[:, 0]])
    return ScoredExamples(
        Labels(np.arange(patients), np.column_stack([~ill, ill])), features, logits
    )


def chosen(random, own_signal, validation=60):
    parts = (seen(random, patients, own_signal) for patients in (150, validation))
    return choose_head(*parts, tiny_study())


def test_a_site_with_a_signal_of_its_own_gains():
    random = np.random.default_rng(0)
    head, test = chosen(random, 2), seen(random, 2000, 2)
    own = head.logits(test.logits, test.features)
    aucs = [roc_auc_score(test.cases.truth[:, 1], z[:, 1] - z[:, 0]) for z in (test.logits, own)]
    assert aucs[1] > aucs[0] + 0.1


def test_a_site_without_one_seldom_leaves_the_shared_model():
    random = np.random.default_rng(0)
    assert np.mean([chosen(random, 0) is not None for _ in range(100)]) < 0.2


def test_a_large_sites_head_copies_its_features_once():
    small = seen(np.random.default_rng(0), 40_000, 2)
    large = ScoredExamples(small.cases, np.tile(small.features, 16), small.logits)
    chosen(np.random.default_rng(0), 2)  # Imports.
    tracemalloc.start()
    choose_head(large, large, tiny_study()).logits(large.logits, large.features)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.5 * large.features.nbytes


def test_too_few_validation_patients_choose_nothing():
    assert chosen(np.random.default_rng(0), 3, validation=9) is None


def test_personalisation_sees_no_calibration_or_test_patient(tmp_path):
    learner = learner_of(tiny_study(), tmp_path, np.arange(20) % 2 == 0)
    samples, looked_at = learner.samples, set()
    learner.samples = lambda split: looked_at.add(split) or samples(split)
    assert learner.personalisation().head is not None
    assert looked_at == {Split.TRAIN, Split.VALIDATION}


def test_a_personalisation_is_stored_whole_for_its_model_and_damage_is_refused(tmp_path):
    head = PersonalHead(0.25, np.ones((3, 2)), np.ones(2))
    own = Personalisation(head, np.array([1]), np.array([7], np.float32))
    own.save(tmp_path, "a" * 64)
    assert Personalisation.load(tmp_path, "a" * 64).digest() == own.digest()
    assert own.digest() != Personalisation(head).digest()
    assert Personalisation.load(tmp_path, "b" * 64) is None
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(InputError, match="damaged"):
        Personalisation.load(tmp_path, "a" * 64)


@pytest.mark.parametrize(("ill", "well", "images"), [(6, 30, 1), (15, 15, 10), (60, 100, 3)])
def test_the_paired_interval_covers_the_true_difference(ill, well, images):
    random = np.random.default_rng(0)
    patients = np.repeat(np.arange(ill + well), images)
    truth = patients < ill

    def noise():
        return 0.9 * random.normal(size=ill + well)[patients] + 0.3 * random.normal(size=len(truth))

    true = norm.cdf(1.3 / np.sqrt(4 * 0.9)) - norm.cdf(0.8 / np.sqrt(4 * 0.9))
    covered = []
    for _ in range(500):
        common = noise()
        first, second = (gap * truth + common + noise() for gap in (1.3, 0.8))
        estimate = auc_difference(first, second, truth, patients)
        covered.append(estimate.low <= true <= estimate.high)
    assert 0.93 <= np.mean(covered) <= 0.995
    exact = roc_auc_score(truth, first.round()) - roc_auc_score(truth, second)
    assert auc_difference(first.round(), second, truth, patients).value == pytest.approx(exact)


def test_many_images_of_four_patients_give_no_interval():
    patients = np.repeat(np.arange(30), 20)
    assert auc_difference(patients * 1.0, -patients * 1.0, patients < 4, patients) is None

"""Randomised labels leave a reader in doubt, and tallies of them are right on average."""

import numpy as np
import pytest
from scipy.special import softmax

from fedward_client.training.randomised_labels import RandomisedLabels
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels
from fedward_strategies.statistics.noise import Noise, Privacy
from fedward_strategies.statistics.randomised_response import (
    randomised,
    suggested_logits,
    unbiased,
)
from fedward_strategies.statistics.task import task_of
from tests.support.learners import learner_of, pictures, tiny_study

STUDY = tiny_study(classes=tuple("abc"))
CLASSES = np.eye(3, dtype=bool)


def sent(labels, logits, study=STUDY, key=b"key"):
    return randomised(labels, logits, task_of(study), Noise(key), "train")


@pytest.mark.parametrize("chances", [(0.5, 0.3, 0.2), (0.9, 0.08, 0.02)])
def test_a_reader_of_the_sent_label_keeps_a_tenth_of_the_doubt_that_the_image_leaves(chances):
    true = np.random.default_rng(0).choice(3, 400_000, p=chances)
    logits = np.tile(np.log(chances), (len(true), 1))
    seen = sent(Labels(np.arange(len(true)), CLASSES[true]), logits).truth.argmax(1)
    for label, chance in enumerate(chances):
        assert np.mean(true[seen == label] != label) == pytest.approx((1 - chance) / 10, rel=0.1)


def test_a_patients_images_are_picked_together_so_that_many_agreeing_ones_prove_nothing():
    patients = np.repeat(np.arange(20_000), 8)
    labels = Labels(patients, CLASSES[0 * patients])
    seen = sent(labels, np.zeros(labels.truth.shape)).truth.argmax(1).reshape(-1, 8)
    assert (seen > 0).all(1).mean() > 0.02 and (seen == 0).all(1).mean() > 0.9
    assert (seen.min(1) < seen.max(1)).mean() > 0.03


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("suggestion", ["flat", "wrong", "overflowing"])
def test_a_tally_is_right_on_average_whatever_the_images_suggest(multi_label, suggestion):
    random, study = (
        np.random.default_rng(1),
        tiny_study(classes=["a", "b", "c"], multi_label=multi_label),
    )
    labels = Labels(random.integers(150, size=300), CLASSES[random.choice(3, 300, p=(0.8, 0.2, 0))])
    scale = {"flat": 0, "wrong": -5, "overflowing": np.nan}[suggestion]
    logits = scale * (labels.truth - 0.5)
    draws = [sent(labels, logits, study, bytes([n])) for n in range(200)]
    found = [unbiased(lambda each: each.truth.sum(0), draw) for draw in draws]
    assert np.mean(found, axis=0) == pytest.approx(labels.truth.sum(0), abs=1.5)
    assert np.mean([draw.truth[:, 2].sum() for draw in draws]) > 8
    assert multi_label or all((draw.truth.sum(1) == 1).all() for draw in draws)


def test_what_an_image_suggests_owes_nearly_nothing_to_its_own_label():
    random = np.random.default_rng(2)
    true = random.integers(3, size=150)
    features = random.normal(size=(150, 400)).astype(np.float32)
    labels = Labels(np.arange(150), CLASSES[true])
    of_noise = softmax(suggested_logits(features, labels, STUDY), axis=1)
    assert of_noise[labels.truth].mean() < 0.37
    features[:, :90] += np.tile(labels.truth, 30)
    assert softmax(suggested_logits(features, labels, STUDY), axis=1)[labels.truth].mean() > 0.8


def test_a_restarted_site_has_the_same_draws_and_needs_no_key_for_them(tmp_path):
    study, bright = tiny_study(trainable="head"), np.arange(200) % 2 == 0

    def cases(noise):
        learner = learner_of(study, tmp_path, bright, pictures(bright, contrast=0))
        learner.randomised = RandomisedLabels(noise, tmp_path / "draws")
        assert (learner.true_cases(Split.TRAIN).truth[:, 1] == bright).all()
        return [learner.cases(split) for split in (Split.TRAIN, Split.CALIBRATION, Split.TEST)]

    first, again = cases(lambda: Noise(b"key")), cases(pytest.fail)
    for before, after in zip(first, again, strict=True):
        assert 3 <= (before.truth[:, 1] != bright).sum() <= 20
        assert (before.truth == after.truth).all() and (before.control == after.control).all()
    # These patients both train and calibrate, and two draws would give two views of a label.
    assert (first[0].truth == first[1].truth).all()


def test_labels_are_randomised_by_default_and_not_under_epsilon():
    assert Privacy.of(STUDY, 3, 3).randomises_labels
    assert not Privacy.of(tiny_study(epsilon=8), 3, 3).randomises_labels

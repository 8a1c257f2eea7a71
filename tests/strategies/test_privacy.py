import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fedward_core.study.splits import Split
from fedward_core.training.data import Labels
from fedward_strategies.stages import private_train
from fedward_strategies.statistics.differential_privacy import (
    CLIP,
    clipped_gradient,
    noise_multiplier,
    with_noise,
)
from fedward_strategies.statistics.task import SINGLE_LABEL
from tests.support.learners import federate, learner_of, pictures, tiny_study
from tests.support.tasks import task_for

PRIVATE = {"epsilon": 3, "learning_rate": 1e-4, "rounds": 5}


def examples(seed, count=30, width=6):
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(count, width)).astype(np.float32) * random.uniform(0.1, 3)
    truth = np.eye(3, dtype=bool)[random.integers(3, size=count)]
    return inputs, random.normal(size=(count, 3)), Labels(random.integers(6, size=count), truth)


@pytest.mark.parametrize("epsilon", [1, 3, 8])
def test_the_noise_meets_the_exact_bound_for_gaussians_and_wastes_little(epsilon):
    def delta(multiplier):
        """Balle and Wang (2018), for 20 rounds as one Gaussian."""
        mu = np.sqrt(20) / multiplier
        cdf = stats.norm.cdf
        return cdf(mu / 2 - epsilon / mu) - np.exp(epsilon) * cdf(-mu / 2 - epsilon / mu)

    multiplier = noise_multiplier(epsilon, 1e-5, 20)
    assert delta(multiplier) <= 1e-5 < delta(0.97 * multiplier)


@given(st.integers(0, 10_000), st.booleans(), st.sampled_from([1.0, 1e6, np.nan, np.inf]))
def test_no_patient_moves_the_gradient_by_more_than_one(seed, multi_label, scale):
    inputs, logits, cases = examples(seed)
    others = cases.patients != cases.patients[0]
    inputs[~others] *= scale
    without = Labels(cases.patients[others], cases.truth[others])
    with np.errstate(invalid="ignore"):
        whole = clipped_gradient(inputs, logits, cases, task_for(multi_label))
    rest = clipped_gradient(inputs[others], logits[others], without, task_for(multi_label))
    assert np.linalg.norm(whole - rest) <= 1 + 1e-9


def test_the_gradient_is_pytorchs_clipped_by_patient():
    inputs, _, cases = examples(1)
    weight = torch.randn(3, 6, generator=torch.manual_seed(0), requires_grad=True)
    expected = 0
    for patient in np.unique(cases.patients):
        rows = cases.patients == patient
        logits = torch.tensor(inputs[rows]) @ weight.T
        loss = torch.nn.functional.cross_entropy(logits, torch.tensor(cases.truth[rows]).float())
        (gradient,) = torch.autograd.grad(loss / np.sqrt(6), weight)
        expected += gradient / max(gradient.norm(), CLIP)
    found = clipped_gradient(inputs, inputs @ weight.detach().numpy().T, cases, SINGLE_LABEL)
    assert found == pytest.approx(expected.numpy(), abs=1e-5)


def test_the_noise_is_gaussian_of_the_stated_size_and_owes_nothing_to_the_seed():
    study = tiny_study(**PRIVATE)
    first, second = (with_noise(np.zeros(50_000), study) for _ in range(2))
    assert stats.kstest(first / noise_multiplier(3, 1e-5, 5), "norm").pvalue > 1e-9
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.04


def test_a_site_sends_its_noisy_gradient_and_nothing_else(tmp_path, monkeypatch):
    study, vectors = tiny_study(**PRIVATE), []
    monkeypatch.setattr(private_train, "with_noise", lambda gradient, _: np.ones_like(gradient))
    for size, share_bright in ((0, 1), (12, 2), (50, 5)):
        learner = learner_of(study, tmp_path, np.arange(size) % share_bright == 0)
        parts = private_train.private_vector(learner, study)
        vectors.append([(part.values.tolist(), part.share) for part in parts])
    assert vectors[0] == vectors[1] == vectors[2]


def test_a_private_study_learns_a_plain_difference(tmp_path):
    study = tiny_study(**PRIVATE | {"epsilon": 8, "rounds": 20, "pooling": ("mean",)})
    bright = np.arange(300) % 2 == 0
    pixels = pictures(bright, contrast=0)
    pixels[bright, ..., 0] += 150
    learners = [learner_of(study, tmp_path / name, bright, pixels) for name in "ab"]
    assert set(federate(learners).training_losses) == {None}
    assert (learners[0].outputs(Split.TEST).logits.argmax(axis=1) == bright).mean() > 0.9


@pytest.mark.parametrize("other", [{"trainable": "all"}, {"patience": 2}, {"strategy": "fedbn"}])
def test_what_would_void_the_guarantee_is_refused(other):
    with pytest.raises(ValueError, match="'epsilon' trains a head"):
        tiny_study(**PRIVATE | other)

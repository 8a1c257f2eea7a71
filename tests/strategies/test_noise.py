"""No sum is exact, and under `epsilon` no patient moves one further than its noise allows for."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fedward_client.training.centralised import run_stages
from fedward_client.training.learner import Learner
from fedward_client.training.randomised_labels import RandomisedLabels
from fedward_core.progress import silent
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels, Sample, SplitData
from fedward_strategies.driver import GlobalWeights, StudyState
from fedward_strategies.recipes import RECIPES, network_of, plan_of, site_recipe_of
from fedward_strategies.stages.descent import HeadStage
from fedward_strategies.statistics.noise import (
    EPSILON_SHARES,
    NO_NOISE,
    Exact,
    Noise,
    Privacy,
    gaussian_mu,
)
from tests.support.learners import learner_of, pictures, tiny_study
from tests.support.sums import counted, head_layout, summed


@pytest.mark.parametrize("epsilon", [0.1, 1, 8, 50])
def test_mu_meets_the_exact_bound_for_gaussians_and_wastes_little(epsilon):
    def delta(mu):
        cdf = stats.norm.cdf
        return cdf(mu / 2 - epsilon / mu) - np.exp(epsilon) * cdf(-mu / 2 - epsilon / mu)

    mu = gaussian_mu(epsilon, 1e-5)
    assert delta(mu) <= 1e-5 < delta(1.001 * mu)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_noise_is_gaussian_and_differs_by_key_and_by_request_alone(kind):
    def drawn(key, request):
        return Noise(key).added([Exact(np.zeros(50_000, kind), 3.0)], request)[0].values

    first = drawn(b"a", "1")
    assert stats.kstest(first / 3, "norm").pvalue > 1e-3
    assert np.array_equal(first, drawn(b"a", "1"))
    for other in (drawn(b"b", "1"), drawn(b"a", "2")):
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.02


@given(st.integers(0, 10_000), st.booleans(), st.sampled_from([1.0, 1e6, np.nan, np.inf]))
def test_no_patient_moves_the_gradient_by_more_than_the_clip(seed, multi_label, scale):
    random = np.random.default_rng(seed)
    study = tiny_study(classes=tuple("abc"), epsilon=3, multi_label=multi_label)
    stage, point = HeadStage(study, head_layout(3, 6), NO_NOISE), random.normal(size=(3, 7))
    inputs = random.normal(size=(30, 6)).astype(np.float32)
    labels = Labels(random.integers(6, size=30), np.eye(3, dtype=bool)[random.integers(3, size=30)])
    others = labels.patients != labels.patients[0]
    inputs[~others] *= scale
    whole, rest = (
        stage.problem(inputs.copy(), labels),
        stage.problem(inputs[others], labels.among(others)),
    )
    assert np.linalg.norm(whole.gradient(point) - rest.gradient(point)) <= stage.clip + 1e-4
    assert abs(whole.curvature() - rest.curvature()) <= 1.05


@pytest.mark.parametrize(
    ("classes", "epsilon", "most"), [("ab", None, 0.5), ("ab", 8, 1), ("abc", None, 1)]
)
def test_how_far_noise_alone_moves_the_logit_of_an_input_of_length_one(classes, epsilon, most):
    study = tiny_study(classes=tuple(classes), epsilon=epsilon, rounds=20, penalty=1e-3)
    layout = head_layout(len(classes), 2000)
    head, nothing = (
        HeadStage(study, layout, Privacy.of(study, 3, 3)),
        np.zeros((len(classes), 2001)),
    )
    state = summed(
        [head], counted(30, layout), lambda s, at: [s.contribution_of(at, nothing, 0, 1)] * 3, 0
    )
    assert 0.75 * most < state.descents["train"].coefficients[:, :-1].std() < most


def transcript(learners, study):
    """Each request of a whole study, with its stage and the state that it was made in."""
    plan, asked = plan_of(study, learners[0].network.layout, Privacy.of(study, 3, 3)), []
    stages = plan.stages(min_cohort=len(learners))
    for stage in stages:

        def noting(state, ask=stage.next):
            if request := ask(state):
                asked.append((request, state))
            return request

        stage.next = noting
    noises = [Noise(bytes([n])) for n in range(len(learners))]
    run_stages(learners, plan, stages, StudyState(learners[0].model), noises)
    return plan, stages, asked


def contributions(learner, plan, stages, asked):
    recipe = site_recipe_of(learner, plan, stages)
    for request, state in asked:
        learner.follow(state)
        yield request.step, recipe.contribution(request, state)


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_number_from_patients_carries_noise_and_rests_on_randomised_labels(recipe, tmp_path):
    options = {"chdnet": {"detector": "none"}, "fusion": {"svm_steps": 2}}.get(recipe, {})
    frozen = {"trainable": "head"} if recipe == "mlicp" else {}
    study = tiny_study(recipe=recipe, recipe_options=options, rounds=1, **frozen)
    bright = np.arange(24) % 2 == 0

    def site(labels, folder):
        learner = learner_of(study, tmp_path / folder, labels, pictures(bright))
        learner.randomised = RandomisedLabels(lambda: Noise(b"key"), tmp_path / "draws")
        return learner

    plan, stages, asked = transcript([site(bright, "first")], study)
    assert {"count", "agree", "train", "scale", "calibrate", "evaluate"} <= {
        r.step.stage for r, _ in asked
    }
    # Once the draws are stored, no true label may have any part in a sum.
    sent, relabelled = (
        list(contributions(site(labels, folder), plan, stages, asked))
        for labels, folder in ((bright, "again"), (np.arange(24) < 5, "other"))
    )
    for (step, parts), (_, others) in zip(sent, relabelled, strict=True):
        for part, other in zip(parts, others, strict=True):
            assert np.array_equal(part.values, other.values), step
        # The first part of the count says whether the site has any patients at all.
        for part in parts[step.stage == "count" :]:
            noisy = np.broadcast_to(part.deviation, part.values.shape) > 0
            noisy = noisy if part.along is None else noisy | (part.along != 0)
            assert noisy[part.values != 0].all(), step


def test_one_patient_spends_no_more_than_epsilon_over_a_whole_study(tmp_path):
    keys = {"model": "test_vit", "pooling": ("mean",), "find_lesions": True, "rounds": 3}
    study = tiny_study(epsilon=8, positive="bright", unit="patient", **keys)
    bright, network = np.arange(64) % 2 == 0, network_of(study)
    pixels = pictures(bright, contrast=60)
    # The last patient has four images, of both classes, that are like nobody else's.
    patients, pixels[60:] = np.minimum(np.arange(64), 60), 255 - pixels[60:, :, ::-1] // 4
    lesion = np.pad(np.ones((16, 16), bool), 8)

    def learner(training, test):
        def of(rows):
            samples = [
                Sample(
                    f"p{patients[n]}",
                    lambda n=n: pixels[n],
                    outline=lambda n=n: (pixels[n, 0], lesion),
                )
                for n in range(rows)
            ]
            truth = np.column_stack([~bright, bright])[:rows]
            return Labels(patients[:rows], truth, patients[:rows]), samples

        splits = {split: of(test if split is Split.TEST else training) for split in Split}
        data = SplitData(*({s: each[n] for s, each in splits.items()} for n in (0, 1)))
        made = Learner(study, network_of(study), data, tmp_path / f"{training}-{test}", silent)
        made.use(GlobalWeights.of(network.read_weights()))
        return made

    plan, stages, asked = transcript([learner(60, 60) for _ in range(3)], study)
    assert {request.step.stage for request, _ in asked} == EPSILON_SHARES.keys()
    without = list(contributions(others := learner(60, 60), plan, stages, asked))
    for sizes in ((64, 60), (60, 64)):
        spent, site = dict.fromkeys(EPSILON_SHARES, 0.0), learner(*sizes)
        pairs = zip(without, contributions(site, plan, stages, asked), strict=True)
        for (step, before), (_, after) in pairs:
            for old, new in zip(before, after, strict=True):
                moved = np.abs(new.values - old.values)
                spent[step.stage] += np.sum(np.square(moved / np.maximum(new.deviation, 1e-12)))
        budget = gaussian_mu(8, study.delta) ** 2
        assert all(
            spent[name] <= 1.0001 * share * budget for name, share in EPSILON_SHARES.items()
        ), spent
        assert 0 < sum(spent.values()) <= budget
        # What is summed of the other patients must not move at all.
        theirs = (each.outputs(Split.CALIBRATION).logits[:60] for each in (site, others))
        np.testing.assert_allclose(*theirs, atol=1e-5)


def test_the_shares_of_epsilon_add_up_to_no_more_than_the_whole():
    of_tests = EPSILON_SHARES["count"] + EPSILON_SHARES["evaluate"]
    assert max(of_tests, sum(EPSILON_SHARES.values()) - EPSILON_SHARES["evaluate"]) <= 1 + 1e-9


def test_a_site_without_patients_still_sends_noise_under_epsilon(tmp_path):
    study = tiny_study(epsilon=8, rounds=2)
    full, empty = (learner_of(study, tmp_path / str(n), np.arange(n) % 2 == 0) for n in (80, 0))
    plan, stages, asked = transcript([full, empty], study)
    sent = (contributions(each, plan, stages, asked) for each in (full, empty))
    for (_, one), (_, other) in zip(*sent, strict=True):
        for a, b in zip(one, other, strict=True):
            assert np.array_equal(a.deviation, b.deviation)


@pytest.mark.parametrize(
    "other", [{"trainable": "all"}, {"patience": 2}, {"strategy": "fedbn"}, {"folds": 0}]
)
def test_what_would_void_the_guarantee_is_refused(other):
    with pytest.raises(ValueError, match="'epsilon' trains a head"):
        tiny_study(epsilon=3, **other)

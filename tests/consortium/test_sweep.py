"""A sweep: what it chooses, what it costs in privacy, and what it refuses."""

import math

import numpy as np
import pytest

from fedward_client.consent.terms import terms_of
from fedward_core.errors import InputError
from fedward_core.protocol.messages import Request
from fedward_core.study.splits import Split
from fedward_strategies.audit.verify import audit
from fedward_strategies.consortium.sweep import ScoreStage, SettingStage
from fedward_strategies.driver import Count, GlobalWeights, StudyState, SumResult, drive
from fedward_strategies.recipes import stages_of
from fedward_strategies.secure_sum.fixed_point import Part, encode
from fedward_strategies.stages.descent import HeadStage
from fedward_strategies.statistics.noise import NO_NOISE
from tests.consortium.hospitals import manifest_of


def test_the_best_setting_is_released_and_every_page_says_so(hospitals, first):
    manifest = manifest_of(first)
    assert [row.setting for row in manifest.sweep] == [{"penalty": p} for p in (10000, 0.1, 1)]
    (chosen,) = (row for row in manifest.sweep if row.chosen)
    assert chosen.auc == max(row.auc for row in manifest.sweep) > 0.7
    stages = [stage for stage, _ in manifest.charter.plan]
    assert (stages.count("evaluate"), stages.count("standardise"), "train" in stages) == (
        1,
        1,
        False,
    )
    assert "| penalty: 10000.0 |" in (first.release / "model-card.md").read_text()
    sums = sum(rounds for _, rounds in manifest.charter.plan)
    terms = terms_of(first.site("a"), manifest.charter)["This is a sweep"]
    assert f"3 settings, and at most {sums} sums" in terms[0]
    assert audit(first.coordinator.path, [first.site("a").path]).findings == ()


def test_each_setting_trains_from_the_same_start_under_its_own_values(first):
    steps = first.site("a").studies()[0].steps
    asked = [Request.load(steps / f"train{letter}-0001.request.json") for letter in "abc"]
    assert len({(each.weights, each.inputs["point"]) for each in asked}) == 1
    # So great a penalty leaves the head at zero, where it guesses.
    flat, *others = (row.loss for row in manifest_of(first).sweep)
    assert flat == pytest.approx(math.log(2), abs=0.05) and max(others) < flat - 0.05


def test_a_great_penalty_does_not_make_the_descent_diverge(hospitals, first):
    study = hospitals.study("stiff", hospitals.FIRST.replace("rounds: 4", "penalty: 10000"))
    layout = manifest_of(first).charter.layout
    stage, weights = HeadStage(study, layout, NO_NOISE), np.zeros(layout.size(), np.float32)
    state = StudyState(GlobalWeights.of(weights), {Split.TRAIN: Count(3, 100, 100)})
    gradient = np.zeros(stage.ring.segments[0].length)
    gradient[0] = 1
    words = encode(stage.ring, [Part(gradient, 1), Part(np.array([0.0, 50.0]), 1)])
    state = drive([stage], state, lambda *_: SumResult(stage.ring, words))
    assert stage.descent(state).coefficients[0, 0] == pytest.approx(-1 / 10000, rel=0.01)


def test_under_epsilon_all_the_settings_together_spend_what_one_would(hospitals, first):
    def spent(stage, deviation, sensitivity):
        return stage.rounds * (sensitivity / deviation) ** 2

    def of_head(stage):
        start = StudyState(GlobalWeights.of(np.zeros(1)), {Split.TRAIN: Count(3, 100, 100)})
        gradient, _ = stage.contribution_of(start, np.zeros(1), 0, 0)
        return spent(stage, gradient.deviation, stage.clip)

    def stages(text):
        study = hospitals.study("private", hospitals.FIRST + "epsilon: 1\n" + text)
        return stages_of(manifest_of(first).charter.model_copy(update={"study": study}))

    (one,) = (of_head(each) for each in stages("") if isinstance(each, HeadStage))
    swept = stages("sweep: {penalty: [1, 2], rounds: [3, 9]}")
    training = sum(of_head(each.inner) for each in swept if isinstance(each, SettingStage))
    scoring = sum(spent(s, s._deviation, math.sqrt(3)) for s in swept if isinstance(s, ScoreStage))
    # The gradients are 96% of a training stage, beside its loss and its curvature.
    assert training / 0.96 + scoring == pytest.approx(one / 0.96)


def test_strategies_are_compared_each_with_its_own_memory(hospitals, without_pages):
    text = hospitals.FIRST.replace("rounds: 4", "rounds: 2")
    output = hospitals.run("strategies", text + "sweep: {strategy: [fedavg, scaffold]}\nseed: 1")
    rows, charter = manifest_of(output).sweep, manifest_of(output).charter
    longer = tuple((stage, 9 if stage == "trainb" else rounds) for stage, rounds in charter.plan)
    assert charter.model_copy(update={"plan": longer}).training_rounds == 9
    assert [row.setting["strategy"] for row in rows] == ["fedavg", "scaffold"]
    assert audit(output.coordinator.path).findings == ()


@pytest.mark.parametrize(
    ("sweep", "said"),
    [
        (f"penalty: {list(range(1, 6))}, rounds: {list(range(1, 5))}", "combine into 20"),
        ("penalty: [1]", "from 2 to 16"),
        ("penalty: []", "from 2 to 16"),
        ("penalty: 1", "write a list"),
        ("penalty: [1, 1.0]", "a value twice"),
        ("penalty: [1, -1]", "penalty cannot be '-1'"),
        ("penality: [1, 2]", "Did you mean 'penalty'"),
        ("image_size: [32, 64]", "cannot vary 'image_size'"),
        ("batch_size: [4, 8]", "no effect on a head"),
        ("rounds: [2, 0]", "'rounds' cannot be 0"),
    ],
)
def test_a_sweep_that_cannot_run_is_refused_as_it_is_read(hospitals, sweep, said):
    with pytest.raises(InputError, match=said):
        hospitals.study("bad", f"{hospitals.FIRST}sweep: {{{sweep}}}")

import tracemalloc

import numpy as np
import pytest
from scipy.stats import binom

from fedward_strategies.drift.budget import ALPHA, Verdict, permutations_for, verdict_of
from fedward_strategies.drift.change import change_between
from fedward_strategies.drift.sample import Sample, one_image_a_patient
from fedward_strategies.drift.whitening import Whitening
from tests.strategies.drift.world import WIDTH, World


def alarms(world, runs, reference, new):
    return sum(
        change_between(world.sample(**reference), world.sample(**new), world.random, 199).p_value
        <= ALPHA
        for _ in range(runs)
    )


@pytest.mark.parametrize(
    ("multi_label", "reference_images", "new_images"),
    [(False, 1, 1), (True, 1, 1), (False, 10, 10), (False, 1, 20)],
)
def test_false_alarms_come_at_the_nominal_rate(multi_label, reference_images, new_images):
    reference = {"count": 50, "images": reference_images}
    raised = alarms(World(1, multi_label), 400, reference, {"count": 20, "images": new_images})
    low, high = binom.interval(0.99, 400, ALPHA)
    assert low <= raised <= high


@pytest.mark.parametrize(("looks", "years", "images"), [(4, 80, 1), (12, 40, 20)])
def test_a_year_of_looks_against_one_reference_seldom_holds_a_false_drift(looks, years, images):
    world = World(2)

    def year():
        reference = world.sample(30, images=3)
        for _ in range(looks):
            new = world.sample(20, images=images)
            change = change_between(reference, new, world.random, permutations_for(looks))
            yield verdict_of(change.p_value, len(reference), len(new), looks)

    verdicts = [set(year()) for _ in range(years)]
    assert sum(Verdict.DRIFT in each for each in verdicts) <= binom.ppf(0.95, years, ALPHA)
    # The same looks without a budget would have alarmed far more often.
    assert sum(Verdict.WATCH in each for each in verdicts) > ALPHA * years


@pytest.mark.parametrize(
    ("shift", "statistic"),
    [
        ({"offset": 0.25}, "appearance"),
        ({"spread": 1.2}, "unusualness"),
        ({"mix": (0.2, 0.2, 0.6)}, "predictions"),
        ({"gain": 8}, "quality"),
    ],
)
def test_each_statistic_finds_its_own_kind_of_shift(shift, statistic):
    world = World(3)
    assert alarms(world, 40, {"count": 100}, {"count": 50, **shift}) >= 30
    change = change_between(world.sample(500), world.sample(500, **shift), world.random, 199)
    assert getattr(change, statistic).effect_size == change.effect_size


@pytest.mark.parametrize(
    ("patients", "verdict"), [(8, Verdict.TOO_FEW), (200, Verdict.STABLE), (20_000, Verdict.STABLE)]
)
def test_sample_size_alone_gives_no_verdict_and_memory_stays_small(patients, verdict):
    world = World(4)
    reference, new = world.sample(50), world.sample(patients)
    tracemalloc.start()
    change = change_between(reference, new, world.random, permutations_for(12))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert verdict_of(change.p_value, 50, patients, 12) == verdict
    assert peak < 100e6


@pytest.mark.parametrize("patients", [100, 2000])
def test_the_effect_size_is_the_true_one_whatever_the_sample_size(patients):
    random, flat = np.random.default_rng(5), np.ones((patients, 1))
    reference, new = (
        Sample(random.normal(mean, 1, (patients, WIDTH)).astype(np.float32), flat, flat)
        for mean in (0, 0.3)
    )
    change = change_between(reference, new, random, 199)
    assert change.appearance.effect_size == pytest.approx(0.3, abs=0.06)


@pytest.mark.parametrize("looks", [1, 12, 52, 366])
def test_every_plan_leaves_room_for_an_alarm(looks):
    world = World(6)
    new = world.sample(20, offset=2, spread=2, mix=(0, 0, 1), gain=50)
    change = change_between(world.sample(20), new, world.random, permutations_for(looks))
    assert verdict_of(change.p_value, 20, 20, looks) == Verdict.DRIFT


@pytest.mark.parametrize(
    ("p_value", "reference", "new", "verdict"),
    [
        (0.004, 60, 60, "drift"),
        (0.005, 60, 60, "watch"),
        (0.05, 60, 8, "watch"),
        (0.004, 8, 8, "drift"),
        (0.051, 20, 20, "stable"),
        (0.5, 19, 500, "too_few"),
        (0.5, 500, 19, "too_few"),
    ],
)
def test_too_few_replaces_only_stable(p_value, reference, new, verdict):
    assert verdict_of(p_value, reference, new, 12) == verdict


@pytest.mark.parametrize("patients", [1, 30])
def test_identical_patients_show_no_change(patients):
    flat = np.full((patients, 2), 0.7)
    same = Sample(np.full((patients, WIDTH), 0.3, np.float32), flat, flat)
    change = change_between(same, same, np.random.default_rng(0))
    assert (change.p_value, change.effect_size) == (1, 0)


def test_each_of_a_patients_images_is_as_likely_to_be_drawn():
    random, patients = np.random.default_rng(7), np.array([5, 9, 5, 5, 2, 9])
    draws = np.array([one_image_a_patient(patients, random) for _ in range(1500)])
    assert (patients[draws] == [2, 5, 9]).all()
    expected = [1 / 3, 1 / 2, 1 / 3, 1 / 3, 1, 1 / 2]
    assert np.bincount(draws.ravel()) / 1500 == pytest.approx(expected, abs=0.04)


def test_a_patient_with_many_images_weighs_no_more_in_the_whitening():
    world = World(8)
    outputs, cases = world.patients(60)
    rows = np.append(np.arange(60), np.zeros(200, int))
    once, often = (
        Whitening.fit(outputs.embeddings[each], cases.patients[each], world.scaling)
        for each in (rows[:60], rows)
    )
    distances = [np.linalg.norm(each(outputs.embeddings), axis=1) for each in (once, often)]
    assert distances[0] == pytest.approx(distances[1], rel=1e-3)


def test_without_training_patients_the_releases_scaling_whitens():
    world = World(9)
    whitening = Whitening.fit(np.empty((0, WIDTH), np.float32), np.empty(0, int), world.scaling)
    whitened = whitening(world.patients(2000)[0].embeddings)
    assert whitened.std(axis=0) == pytest.approx(np.ones(WIDTH), abs=0.2)

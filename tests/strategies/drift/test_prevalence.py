import numpy as np
import pytest

from fedward_strategies.drift.budget import ALPHA
from fedward_strategies.drift.prevalence import prevalence_fit
from tests.strategies.drift.world import USUAL_MIX, World
from tests.support.tasks import task_for

SICKER = (0.2, 0.2, 0.6)


def fit(world, reference_mix=USUAL_MIX, **shift):
    reference, truth = world.labelled_sample(100, mix=reference_mix)
    new = world.sample(100, **shift)
    return prevalence_fit(reference, truth, new, task_for(world.multi_label), world.random)


@pytest.mark.parametrize("multi_label", [False, True])
def test_another_mix_of_the_same_classes_is_seldom_ruled_out(multi_label):
    world = World(1, multi_label)
    # A bootstrap is not exact, and this one rejects a little more often than ALPHA.
    assert np.mean([fit(world, mix=SICKER) <= ALPHA for _ in range(150)]) <= 0.12


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("shift", [{"offset": 0.4}, {"spread": 1.3}, {"gain": 12}])
def test_a_scanners_shift_is_not_put_down_to_prevalence(multi_label, shift):
    world = World(2, multi_label)
    assert np.mean([fit(world, mix=SICKER, **shift) <= ALPHA for _ in range(20)]) >= 0.9


def test_a_class_that_the_site_never_sees_is_left_out():
    world = World(3)
    fits = [fit(world, (0.7, 0.3, 0), mix=(0.3, 0.7, 0)) for _ in range(30)]
    assert np.mean(np.array(fits) <= ALPHA) <= 0.15


def test_one_class_alone_says_nothing_about_prevalence():
    assert fit(World(4), (1, 0, 0)) is None

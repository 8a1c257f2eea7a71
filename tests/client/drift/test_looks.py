from datetime import UTC, datetime

import pytest

from fedward_client.drift.history import Budget, DriftCheck


def look(year, looks_per_year=12):
    return DriftCheck(
        batch="0" * 64,
        time=datetime(year, 6, 1, tzinfo=UTC),
        folder="inbox",
        looks_per_year=looks_per_year,
        patients=30,
        verdict="stable",
        p_value=0.5,
        effect_size=0,
        grade="near",
    )


@pytest.mark.parametrize("planned", [3, 12, 52, 365])
def test_the_plan_is_exceeded_by_one_look_more_and_not_before(planned):
    assert not Budget.after([look(2030, planned)] * planned).exceeded
    assert Budget.after([look(2030, planned)] * (planned + 1)).exceeded


def test_a_new_year_has_a_new_budget():
    budget = Budget.after([look(2030)] * 13 + [look(2031)])
    assert (budget.year, budget.looks, budget.exceeded) == (2031, 1, False)


def test_a_larger_plan_does_not_give_back_what_was_spent():
    budget = Budget.after([look(2030)] * 12 + [look(2030, 50)])
    assert budget.exceeded
    assert budget.false_alarm_bound == pytest.approx(0.051)

"""A schedule of reports keeps within the year's budget of false alarms."""

from datetime import datetime, timedelta

import pytest

from fedward_client.drift.history import Budget, DriftCheck, DriftHistory
from fedward_client.home import StudyFolder
from fedward_client.runtime.scheduled_drift import looks_per_year
from fedward_core.errors import FedwardError


def check(study, time, plan):
    fields = {"patients": 30, "verdict": "stable", "p_value": 0.5, "effect_size": 0, "grade": None}
    batch = f"{int(time.timestamp()):064x}"
    DriftHistory(study.drift).record(
        DriftCheck(batch=batch, time=time, folder="", looks_per_year=plan, **fields)
    )


@pytest.mark.parametrize(("days", "by_hand"), [(7, 0), (30, 0), (7, 6), (90, 11)])
def test_every_report_of_a_year_fits_beside_those_made_by_hand(tmp_path, days, by_hand):
    study, every = StudyFolder(tmp_path), timedelta(days=days)
    now = datetime(2028, 1, 1, 1).astimezone()
    for minute in range(1, by_hand + 1):
        check(study, now - timedelta(minutes=minute), 12)
    while now.year == 2028:
        check(study, now, looks_per_year(study, now, every))
        now += every
    budget = Budget.after(DriftHistory(study.drift).all())
    assert not budget.exceeded
    assert budget.false_alarm_bound > 0.045


def test_a_spent_budget_stops_the_schedule_until_the_new_year(tmp_path):
    study, now = StudyFolder(tmp_path), datetime(2028, 6, 1).astimezone()
    check(study, now, 1)
    with pytest.raises(FedwardError, match="spent its budget"):
        looks_per_year(study, now, timedelta(days=7))
    assert looks_per_year(study, now.replace(year=2029), timedelta(days=7)) == 53

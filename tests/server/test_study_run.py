"""Whole studies over the real protocol code, in one process."""

import json

import numpy as np
import pytest

from fedward_core.errors import FedwardError, InputError
from fedward_core.protocol.ledger import read_ledger
from fedward_core.protocol.messages import Close, Compute, Step
from fedward_core.study.release import read_release
from fedward_core.study.splits import Split
from tests.support.in_process import STUDY, patients
from tests.support.replay import replay

ONE_ROUND = STUDY.model_copy(update={"rounds": 1})


class Crash(BaseException):
    """Stands for the coordinator's process dying."""


def kind_and_step(packet):
    body = json.loads(packet.header)["entry"]["body"]
    return body["kind"], body.get("context", {}).get("step", {}).get("stage")


def stages_asked(federation, site):
    return [request.step.stage for request in federation.work[site].requests]


def test_a_round_gives_the_mean_of_the_updates_weighted_by_patients(make_federation):
    federation = make_federation(study=ONE_ROUND)
    state = federation.run().state
    updates = [work.sent["train-0001"][0].values for work in federation.work.values()]
    expected = np.dot([30, 60, 90], updates) / state.counts[Split.TRAIN].patients
    assert state.model.weights == pytest.approx(expected, abs=1e-7)


def test_a_finished_study_replays_from_its_stored_sums_to_the_same_release(make_federation):
    federation = make_federation()
    federation.run()
    home, charter = federation.output.coordinator, federation.charter
    state = replay(federation)
    manifest = read_release(federation.output.release).manifest
    assert state.model.digest == manifest.weights != charter.initial_weights
    assert (state.calibration, state.evaluation) == (manifest.calibration, manifest.evaluation)

    stored = home.study(charter.digest()).total(Step(stage="train", round=2))
    stored.write_bytes(bytes(len(stored.read_bytes())))
    with pytest.raises(FedwardError, match="not the file that the ledger records"):
        replay(federation)


def test_the_weights_travel_once_and_each_sum_once(make_federation):
    federation = make_federation()
    sums = federation.run().sums
    sent = [
        m.body.catch_up
        for m in read_ledger(federation.output.coordinator.ledger)
        if isinstance(m.body, Compute | Close)
    ]
    assert [each.weights for each in sent] == [True] + [False] * len(sums)
    assert [[past.origin.context for past in each.steps] for each in sent[1:]] == [
        [summed.context] for summed in sums
    ]


@pytest.mark.parametrize("victim", ["coordinator", "site"])
@pytest.mark.parametrize(
    "moment", [("compute", "train"), ("mask", "train"), ("reveal", "train"), ("close", None)]
)
def test_a_restart_changes_nothing_and_trains_nothing_twice(make_federation, victim, moment):
    expected = make_federation(study=ONE_ROUND).run().state
    federation = make_federation(study=ONE_ROUND)
    struck = []

    def intercept(site, packet, answer):
        if site == "b" and kind_and_step(packet) == moment and not struck:
            struck.append(site)
            answer(packet)  # The reply is lost.
            if victim == "coordinator":
                raise Crash
            federation.restart(site)
        return answer(packet)

    federation.intercept = intercept
    if victim == "coordinator":
        with pytest.raises(Crash):
            federation.run()
        for site in "abc":
            federation.restart(site)
    state = federation.run().state
    assert struck
    assert (state.model.digest, state.calibration) == (expected.model.digest, expected.calibration)
    assert stages_asked(federation, "b") == [
        stage for stage, rounds in federation.charter.plan for _ in range(rounds)
    ]


def test_a_site_without_data_for_a_stage_declines_and_the_others_go_on(make_federation):
    sites = {name: patients() for name in "abc"} | {"d": patients(calibration=0)}
    outcome = make_federation(sites=sites, study=ONE_ROUND).run()
    cohorts = {each.context.step.stage: "".join(each.sites) for each in outcome.sums}
    assert (cohorts["train"], cohorts["calibrate"]) == ("abcd", "abc")


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ([patients(), patients(), patients(calibration=0)], "calibration split: have 2, need 3"),
        ([patients(calibration=2)] * 3, r"calibration split: have about \d, need 10"),
    ],
)
def test_a_study_that_cannot_succeed_stops_before_training(make_federation, sizes, message):
    federation = make_federation(sites=dict(zip("abcde", sizes, strict=False)))
    with pytest.raises(InputError, match=message):
        federation.run()
    assert stages_asked(federation, "a") == ["count"]
    assert not federation.output.release.exists()


def test_sums_over_too_few_patients_are_never_asked_for(make_federation):
    federation = make_federation(sites=dict.fromkeys("abc", patients(validation=3, test=3)))
    state = federation.run().state
    assert (state.evaluation, state.validation_losses, state.temperature) == (None, (), 1)
    assert "evaluate" not in stages_asked(federation, "a")
    assert "Too few" in (federation.output.release / "model-card.md").read_text()


def test_calibration_and_test_patients_influence_no_weight_or_scale(make_federation):
    plain, changed = make_federation(), make_federation()
    for work in changed.work.values():
        work.points[Split.CALIBRATION] *= -1
        work.points[Split.TEST] *= -1
    before, after = plain.run().state, changed.run().state
    assert before.model.digest == after.model.digest
    assert (before.temperature, before.scaling) == (after.temperature, after.scaling)
    assert before.calibration.levels != after.calibration.levels

"""A party that holds its own key and cheats is caught, and the finding says who and where."""

from contextlib import closing, suppress
from dataclasses import replace

import pytest

from fedward_core.errors import FedwardError
from fedward_core.protocol.ledger import Ledger, parse_message
from fedward_core.protocol.messages import (
    Approved,
    Close,
    Closed,
    Compute,
    Pruned,
    Ready,
    Received,
    Step,
    Summed,
)
from fedward_server.protocol import secure_sum, study_run
from fedward_server.protocol.session import SiteRefused
from fedward_server.studies.pruning import prune
from fedward_strategies.audit.results import COORDINATOR, Check, Status
from fedward_strategies.audit.verify import audit
from fedward_strategies.driver import GlobalWeights
from fedward_strategies.secure_sum.fixed_point import as_words
from tests.strategies.audit.rogue import SHORT_STUDY, Rogue, found, rewrite


@pytest.fixture
def federation(make_federation):
    return make_federation(study=SHORT_STUDY)


def refused_with(federation, code, owner, name, alter):
    """Run a study in which `alter(result, *arguments)` has the last word on one function."""
    original = getattr(owner, name)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SiteRefused, match=code):
        patch.setattr(owner, name, lambda *arguments: alter(original(*arguments), *arguments))
        federation.run()
    assert not federation.output.site("a").study(federation.charter.digest()).has_release()
    return audit(federation.output.coordinator.path)


def is_round(federation, number):
    return federation.work["a"].requests[-1].step == Step(stage="train", round=number)


def with_a_wrong_bit(federation):
    def nudge(_, words, *rest):
        if is_round(federation, 1):
            words[0] ^= 1

    return refused_with(federation, "forged-sum", secure_sum, "remove_self_masks", nudge)


def test_a_sum_that_is_wrong_in_its_last_bit(federation):
    result = with_a_wrong_bit(federation)
    assert (5, COORDINATOR, "train-0001") in found(result)
    assert result.findings[0].study.startswith("points")
    with pytest.raises(SiteRefused, match="stopped for good"):
        federation.run()


def test_a_doctored_sum_does_not_pass_once_its_uploads_are_pruned(federation):
    with_a_wrong_bit(federation)
    home = federation.output.coordinator
    with closing(Ledger(home.ledger, home.identity())) as ledger:
        ledger.append(Pruned(charter=federation.charter.digest()))
    for path in (*home.path.rglob("*.upload"), *home.path.rglob("*.seed")):
        path.unlink()
    replay = audit(home.path).verdicts[Check.REPLAY - 1]
    assert (replay.status, "no site vouches" in replay.detail) == (Status.NOT_MADE, True)


def test_the_sites_vouch_for_every_sum_after_pruning(copy):
    prune(copy.coordinator)
    assert Check.REPLAY in audit(copy.coordinator.path).checks(Status.PASSED)

    def other_sum(body):
        is_target = isinstance(body, Summed) and body.context.step.stage == "train"
        return [body.model_copy(update={"total": "0" * 64}) if is_target else body]

    rewrite(copy.coordinator, other_sum)
    assert (5, COORDINATOR, None) in found(audit(copy.coordinator.path))


def test_a_contribution_left_out_of_a_revealed_cohort(federation):
    steps = federation.output.site("c").study(federation.charter.digest()).steps
    vectors = []

    def collude(site, packet, answer):
        vectors.extend(path.read_bytes() for path in steps.glob("train-0002.*.vector"))
        return answer(packet)

    def leave_out(_, words, *rest):
        if is_round(federation, 2):
            words -= as_words(federation.work["c"].requests[-1].ring, vectors[0], tagged=True)

    federation.intercept = collude
    result = refused_with(federation, "forged-sum", secure_sum, "remove_self_masks", leave_out)
    assert (5, COORDINATOR, "train-0002") in found(result)


def test_a_sum_recorded_over_fewer_sites_than_were_revealed(copy):
    def without_c(body):
        is_target = isinstance(body, Summed) and body.context.step.stage == "evaluate"
        return [body.model_copy(update={"sites": ("a", "b")}) if is_target else body]

    rewrite(copy.coordinator, without_c)
    assert (3, COORDINATOR, "evaluate-0001") in found(audit(copy.coordinator.path))


def test_a_model_swapped_between_rounds(federation):
    original = secure_sum.SumCollector.total

    def swap(collector, request):
        is_target = request.step == Step(stage="train", round=2)
        return original(
            collector, request.model_copy(update={"weights": "0" * 64} if is_target else {})
        )

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SiteRefused, match="outside-plan"):
        patch.setattr(secure_sum.SumCollector, "total", swap)
        federation.run()
    result = audit(federation.output.coordinator.path)
    assert found(result) == {(6, COORDINATOR, "train-0002")}
    assert "wrong model" in result.findings[0].detail


def with_calibration(manifest, **changes):
    calibration = manifest.calibration.model_copy(update=changes)
    return manifest.model_copy(update={"calibration": calibration})


def with_other_thresholds(manifest, *_):
    first, *others = manifest.calibration.levels
    forged = first.model_copy(update={"thresholds": (0.0,) * 3})
    return with_calibration(manifest, levels=(forged, *others))


def with_other_baselines(manifest, *_):
    baselines = manifest.calibration.baselines.model_copy(update={"patients": 10**6})
    return with_calibration(manifest, baselines=baselines)


def with_other_model(state, *_):
    return replace(state, model=GlobalWeights.of(state.model.weights * 2))


SWAPS = {
    "model": ("drive", with_other_model),
    "thresholds": ("manifest_of", with_other_thresholds),
    "baselines": ("manifest_of", with_other_baselines),
}


@pytest.mark.parametrize("part", SWAPS)
def test_a_release_that_the_sums_do_not_give_is_refused_and_caught(federation, part):
    findings = refused_with(federation, "bad-release", study_run, *SWAPS[part]).findings
    assert {(finding.check, finding.party) for finding in findings} == {(6, COORDINATOR)}
    assert all(part in finding.detail for finding in findings)


def test_a_release_for_one_site_and_another_for_the_next(federation):
    def only_a(site, packet, answer):
        if site != "a" and b'"kind":"close"' in packet.header:
            raise ConnectionError
        return answer(packet)

    federation.intercept = only_a
    with suppress(ConnectionError):
        federation.run()
    rogue = Rogue(federation, until=None)
    messages = audit(federation.output.coordinator.path).record.messages.values()
    close = next(message.body for message in messages if isinstance(message.body, Close))
    manifest = close.release.manifest.model_copy(update={"version": "another"})
    signature = federation.output.coordinator.identity().sign(manifest)
    release = close.release.model_copy(update={"manifest": manifest, "signature": signature})
    last = close.catch_up.steps[0].origin.context.step
    total = federation.output.coordinator.study(federation.charter.digest()).total(last)
    replies = rogue.send(close.model_copy(update={"release": release}), "b", total.read_bytes())
    rogue.ledger.close()
    assert isinstance(replies["b"].body, Closed)
    a, b = (federation.output.site(name).path for name in "ab")
    assert audit(a).ok and audit(b).ok
    assert found(audit(a, [b])) == {(7, COORDINATOR, None)}


def test_a_step_that_the_plan_does_not_lead_to(federation):
    rogue = Rogue(federation, until=None)
    rogue.compute("abc", step=Step(stage="train"))
    rogue.ledger.close()
    assert (6, COORDINATOR, "train-0001") in found(audit(federation.output.coordinator.path))


def test_a_site_that_reveals_another_seed(federation):
    def wrong_seed(site, packet, answer):
        if site == "b" and b'"kind":"reveal"' in packet.header:
            body = parse_message(answer(packet).header).body
            return federation.sites[site]._ledger.send(body, bytes(32))
        return answer(packet)

    federation.intercept = wrong_seed
    with pytest.raises(FedwardError, match="Its 'seed' does not answer"):
        federation.run()
    assert found(audit(federation.output.coordinator.path)) == {(4, "b", "count-0001")}


def test_a_site_that_uses_a_key_twice(federation):
    rogue = Rogue(federation)
    key = rogue.compute("a")["a"].body.key
    again = federation.sites["a"]._ledger.send(Ready(context=rogue.context(attempt=2), key=key))
    rogue.ledger.receive(again, federation.charter.sites["a"])
    rogue.ledger.close()
    assert (3, "a", "train-0001") in found(audit(federation.output.coordinator.path))


def test_a_contributor_with_no_approval_on_record(copy):
    def without_joining(body):
        if isinstance(body, Compute):
            return [body.model_copy(update={"joined": {}})]
        joined = isinstance(body, Received) and body.message.body.kind == "joined"
        return [] if joined or isinstance(body, Approved) else [body]

    rewrite(copy.coordinator, without_joining)
    rewrite(copy.site("a"), without_joining)
    assert {(2, site, "count-0001") for site in "abc"} <= found(audit(copy.coordinator.path))
    assert (2, "a", "count-0001") in found(audit(copy.site("a").path))

"""A party that holds its own key and cheats is caught, and the finding says who and where."""

from dataclasses import replace

import pytest

from fedward_core.errors import FedwardError
from fedward_core.protocol.ledger import parse_message
from fedward_core.protocol.messages import Approved, Close, Ready, Received, Summed
from fedward_core.study.release import Level
from fedward_server.protocol import secure_sum, study_run
from fedward_server.protocol.session import SiteRefused
from fedward_strategies.audit.results import COORDINATOR
from fedward_strategies.audit.verify import audit
from fedward_strategies.driver import GlobalWeights
from fedward_strategies.secure_sum.fixed_point import as_words
from fedward_strategies.stages.train import TrainStage
from fedward_strategies.statistics import conformal
from tests.strategies.audit.rogue import SHORT_STUDY, Rogue, found, rewrite


@pytest.fixture
def federation(make_federation):
    return make_federation(study=SHORT_STUDY)


def run_with(federation, owner, name, alter):
    """Run a study in which `alter(result, *arguments)` has the last word on one function."""
    original = getattr(owner, name)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, lambda *arguments: alter(original(*arguments), *arguments))
        federation.run()
    return audit(federation.output.coordinator.path)


def is_round(federation, number):
    step = federation.work["a"].requests[-1].step
    return (step.stage, step.round) == ("train", number)


def test_a_sum_that_is_wrong_in_its_last_bit(federation):
    def nudge(_, words, *rest):
        if is_round(federation, 1):
            words[0] ^= 1

    result = run_with(federation, secure_sum, "remove_self_masks", nudge)
    assert (5, COORDINATOR, "train-0001") in found(result)
    assert result.findings[0].study.startswith("points")


def test_a_contribution_left_out_of_a_revealed_cohort(federation):
    steps = federation.output.site("c").study(federation.charter.digest()).steps
    vectors = []

    def collude(site, packet, answer):
        vectors.extend(path.read_bytes() for path in steps.glob("train-0002.*.vector"))
        return answer(packet)

    def leave_out(_, words, *rest):
        if is_round(federation, 2):
            words -= as_words(federation.work["c"].requests[-1].ring, vectors[0])

    federation.intercept = collude
    result = run_with(federation, secure_sum, "remove_self_masks", leave_out)
    assert found(result) == {(5, COORDINATOR, "train-0002"), (6, COORDINATOR, "scale-0001")}


def test_a_sum_recorded_over_fewer_sites_than_were_revealed(copy):
    def without_c(body):
        is_target = isinstance(body, Summed) and body.context.step.stage == "evaluate"
        return [body.model_copy(update={"sites": ("a", "b")}) if is_target else body]

    rewrite(copy.coordinator, without_c)
    assert (3, COORDINATOR, "evaluate-0001") in found(audit(copy.coordinator.path))


def test_a_model_swapped_between_rounds(federation):
    def swap(state, *_):
        swapped = GlobalWeights.of(state.model.weights * 2)
        return replace(state, model=swapped) if is_round(federation, 1) else state

    result = run_with(federation, TrainStage, "fold", swap)
    assert found(result) == {(6, COORDINATOR, "train-0002")}
    assert "wrong model" in result.findings[0].detail


def test_a_threshold_swapped_before_the_sites_see_it(federation):
    result = run_with(federation, conformal, "shared_thresholds", lambda *_: (0.0, 0.0, 0.0))
    assert found(result) == {(6, COORDINATOR, "calibrate-0002")}
    assert "wrong thresholds" in result.findings[0].detail


def with_level(confidence):
    def swap(manifest, *_):
        forged = Level(confidence=confidence, thresholds=(0.0,) * 3, members=(0.0,) * 3)
        levels = [forged if x.confidence == confidence else x for x in manifest.calibration.levels]
        calibration = manifest.calibration.model_copy(update={"levels": tuple(levels)})
        return manifest.model_copy(update={"calibration": calibration})

    return swap


def with_other_baseline(manifest, *_):
    baselines = manifest.calibration.baselines
    entropy = baselines.entropy.model_copy(update={"p95": baselines.entropy.p95 + 1})
    changed = {"baselines": baselines.model_copy(update={"entropy": entropy})}
    return manifest.model_copy(
        update={"calibration": manifest.calibration.model_copy(update=changed)}
    )


def test_a_released_baseline_that_no_site_could_check(federation):
    result = run_with(federation, study_run, "manifest_of", with_other_baseline)
    assert found(result) == {(6, COORDINATOR, "evaluate-0001")}
    assert "release is not what the sums give: wrong baselines" in result.findings[0].detail


@pytest.mark.parametrize("part", ["model", "thresholds"])
def test_a_swapped_release_is_refused_and_the_sites_own_record_proves_it(federation, part):
    def swap_model(state, *_):
        return replace(state, model=GlobalWeights.of(state.model.weights * 2))

    swap = ("drive", swap_model) if part == "model" else ("manifest_of", with_level(0.8))
    with pytest.raises(SiteRefused, match="bad-release"):
        run_with(federation, study_run, *swap)
    site = federation.output.site("a")
    assert not site.study(federation.charter.digest()).has_release()
    for home in (site, federation.output.coordinator):
        findings = audit(home.path).findings
        assert {(finding.check, finding.party) for finding in findings} == {(6, COORDINATOR)}
        assert all(part in finding.detail for finding in findings)


def test_a_release_for_one_site_and_another_for_the_next(federation):
    def only_a(site, packet, answer):
        if site != "a" and b'"kind":"close"' in packet.header:
            raise ConnectionError
        return answer(packet)

    federation.intercept = only_a
    with pytest.raises(ConnectionError):
        federation.run()
    rogue = Rogue(federation)
    messages = audit(federation.output.coordinator.path).record.messages.values()
    close = next(message.body for message in messages if isinstance(message.body, Close))
    manifest = with_other_baseline(close.release.manifest)
    signature = federation.output.coordinator.identity().sign(manifest)
    release = close.release.model_copy(update={"manifest": manifest, "signature": signature})
    weights = (federation.output.release / "weights.safetensors").read_bytes()
    rogue.send(close.model_copy(update={"release": release}), "b", weights)
    rogue.ledger.close()
    a, b = (federation.output.site(name).path for name in "ab")
    assert audit(a).ok and audit(b).ok
    assert found(audit(a, [b])) == {(7, COORDINATOR, None)}


def test_a_step_that_the_plan_does_not_lead_to(federation):
    rogue = Rogue(federation)
    rogue.whole_sum("abc")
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
        joined = isinstance(body, Received) and body.message.body.kind == "joined"
        return [] if joined or isinstance(body, Approved) else [body]

    rewrite(copy.coordinator, without_joining)
    rewrite(copy.site("a"), without_joining)
    assert {(2, site, "count-0001") for site in "abc"} <= found(audit(copy.coordinator.path))
    assert (2, "a", "count-0001") in found(audit(copy.site("a").path))

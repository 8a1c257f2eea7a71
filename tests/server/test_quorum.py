"""Absent sites, abandoned rounds and bad replies, over the real protocol code in one process."""

import random

import pytest

from fedward_core.errors import FedwardError
from fedward_core.protocol.ledger import parse_message
from fedward_core.protocol.messages import Abandoned, Ready, Step, Summed
from fedward_core.transport.packet import Packet
from fedward_server.protocol.session import BadReply
from fedward_strategies.audit.overview import overviews
from fedward_strategies.audit.report import html
from fedward_strategies.audit.results import COORDINATOR, Status
from fedward_strategies.audit.transcript import step_of
from fedward_strategies.audit.verify import audit
from fedward_strategies.secure_sum.cohort import quorum_for
from tests.strategies.audit.rogue import FOUR_SITES, SHORT_STUDY, found, rewrite, signed
from tests.support.in_process import STUDY, patients
from tests.support.replay import replay

ONE_ROUND = STUDY.model_copy(update={"rounds": 1})


def moment(packet):
    body = parse_message(packet.header).body
    return body.kind, str(step_of(body))


def away(federation, site, *moments):
    federation.intercept = lambda name, packet, answer: (
        None if name == site and moment(packet) in moments else answer(packet)
    )


def audited(federation):
    homes = [federation.output.site(name).path for name in federation.sites]
    assert all(audit(home).findings == () for home in homes)
    result = audit(federation.output.coordinator.path, homes)
    assert result.findings == ()
    assert not result.checks(Status.NOT_MADE)
    return result


def test_an_absent_site_adds_zero_and_the_run_says_that_it_is_partial(make_federation):
    federation = make_federation(sites=FOUR_SITES, study=ONE_ROUND, quorum=3)
    away(federation, "d", ("compute", "train-0001"))
    state = federation.run().state
    updates = [federation.work[site].sent["train-0001"][0] for site in "abc"]
    assert [each.share for each in updates] == pytest.approx([1 / 4] * 3, abs=0.01)
    expected = sum(each.share * each.values for each in updates)
    assert state.model.weights == pytest.approx(expected, abs=1e-7)
    assert (state.missed(), state.training_losses) == ({"d": [Step(stage="train")]}, (None,))
    assert "partial run" in (federation.output.release / "model-card.md").read_text().lower()
    result = audited(federation)
    assert overviews(result.record)[0].steps[1].sites["d"] == "absent"
    assert "Sums that lacked a site: 1." in html(result)

    home = federation.output.coordinator
    rewrite(home, lambda b: [b.model_copy(update={"absent": ()}) if isinstance(b, Summed) else b])
    assert (3, COORDINATOR, "train-0001") in found(audit(home.path))


def test_a_round_abandoned_after_the_decision_leaves_the_model_and_is_disclosed(make_federation):
    federation = make_federation(sites=FOUR_SITES, study=SHORT_STUDY, quorum=3)
    away(federation, "d", ("reveal", "train-0001"))
    state = federation.run().state
    assert state.abandoned == (Step(stage="train"),)
    first, second = federation.work["a"].requests[1:3]
    assert (second.step.round, second.weights) == (2, first.weights)
    resumed = replay(federation)
    assert (resumed.model.digest, resumed.abandoned) == (state.model.digest, state.abandoned)
    page = html(audited(federation))
    assert "abandoned, counts as disclosed" in page
    assert "lost before its seed" in page
    steps = federation.output.site("d").study(federation.charter.digest()).steps
    assert {path.suffix for path in steps.iterdir()} == {".json", ".key"}


@pytest.mark.parametrize(
    "lost_at",
    [
        ("open", "None"),
        ("compute", "count-0001"),
        ("reveal", "train-0001"),
        ("reveal", "scale-0001"),
    ],
)
def test_what_no_quorum_does_without(make_federation, lost_at):
    """Consent, the count, the only round of training, and a statistic half revealed."""
    federation = make_federation(sites=FOUR_SITES, study=ONE_ROUND, quorum=3)
    away(federation, "d", lost_at)
    with pytest.raises(FedwardError, match="No answer came from d"):
        federation.run()
    away(federation, "d")
    assert not federation.run().state.partial


def test_only_protocol_1_needs_every_site_in_the_first_round_of_averaged_heads(make_federation):
    charter = make_federation(sites=FOUR_SITES, quorum=3).charter

    def quorums(protocol, **settings):
        study = STUDY.model_copy(update=settings)
        changed = charter.model_copy(update={"study": study, "protocol": protocol})
        return [quorum_for(changed, Step(stage="train", round=n)) for n in (1, 2)]

    assert quorums(1, trainable="head") == [4, 3]
    assert quorums(2, trainable="head") == quorums(1) == [3, 3]


def test_a_quorum_of_declines_does_not_shrink_the_cohort(make_federation):
    sites = FOUR_SITES | {"a": patients(test=0)}
    federation = make_federation(sites=sites, study=ONE_ROUND, quorum=3)
    away(federation, "d", ("compute", "evaluate-0001"))
    with pytest.raises(FedwardError, match="No answer came from d"):
        federation.run()


def test_a_study_that_waits_for_all_may_abandon_nothing(make_federation):
    federation = make_federation(study=ONE_ROUND)
    federation.run()

    def abandon(body):
        if isinstance(body, Summed) and body.context.step.stage == "train":
            return [Abandoned(context=body.context, missing=("a",))]
        return [body]

    rewrite(federation.output.coordinator, abandon)
    assert (3, COORDINATOR, "train-0001") in found(audit(federation.output.coordinator.path))


def test_random_dropouts_and_resumes_always_pass_the_audit(make_federation):
    federation, chance = make_federation(sites=FOUR_SITES, quorum=3), random.Random(0)

    def unreliable(site, packet, answer):
        if chance.random() < 0.05:
            federation.restart(site)
        reply = answer(packet) if chance.random() > 0.06 else None
        return reply if chance.random() > 0.06 else None

    federation.intercept = unreliable
    for _ in range(50):
        try:
            if not (outcome := federation.run()).undelivered:
                break
        except FedwardError as error:
            assert "No answer came" in error.cause
    assert outcome.state.partial
    assert not outcome.undelivered
    audited(federation)


def from_another_context(federation, reply, earlier):
    return next(each for each in earlier if isinstance(parse_message(each.header).body, Ready))


def from_another_site(federation, reply, earlier):
    identity = federation.output.site("a").identity()
    entry = parse_message(reply.header).entry.model_copy(update={"author": identity.public_key})
    return Packet(signed(identity, entry).canonical())


def garbled(federation, reply, earlier):
    return Packet(reply.header[:-9], reply.payload)


@pytest.mark.parametrize("spoil", [from_another_context, from_another_site, garbled])
def test_a_bad_reply_is_refused_and_the_study_carries_on(make_federation, spoil, caplog):
    federation, earlier, spoilt = make_federation(study=ONE_ROUND), [], []

    def intercept(site, packet, answer):
        reply = answer(packet)
        if site == "b" and moment(packet) == ("compute", "train-0001") and not spoilt:
            spoilt.append(spoil(federation, reply, earlier))
            return spoilt[0]
        earlier.extend([reply] if site == "b" else [])
        return reply

    federation.intercept = intercept
    assert {(each.sites, each.context.attempt) for each in federation.run().sums} == {
        (tuple("abc"), 1)
    }
    assert "The reply of the site b cannot be used" in caplog.text
    audited(federation)


def test_a_site_that_only_sends_nonsense_is_not_asked_for_ever(make_federation):
    federation = make_federation()
    federation.intercept = lambda site, packet, answer: (
        Packet(b"") if site == "b" else answer(packet)
    )
    with pytest.raises(BadReply, match="site b"):
        federation.run()

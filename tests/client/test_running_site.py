"""A site that stays up: offers, repeats, changes of data, and several studies."""

import os
import weakref
from contextlib import closing

import numpy as np
import pytest

from fedward_client.consent.approval import approve, decline
from fedward_client.home import DataSource
from fedward_client.inference.releases import released_study
from fedward_client.runtime.router import MessageRouter
from fedward_core.errors import InputError
from fedward_core.protocol.heartbeat import HEARTBEAT_HEADER, MAX_OFFERS, Heartbeat
from fedward_core.protocol.ledger import Ledger, parse_message, read_ledger
from fedward_core.protocol.messages import Code, Open
from fedward_core.study.charter import Charter
from fedward_core.study.release import MANIFEST_FILE, SignedManifest
from fedward_core.study.splits import Split
from fedward_server.protocol.session import SiteRefused
from fedward_server.studies.charter import launch
from fedward_server.studies.submit import as_trial
from fedward_strategies.audit.verify import audit
from tests.support.in_process import LAYOUT, STUDY, PointsWork, patients

ONE_ROUND = STUDY.model_copy(update={"rounds": 1})


def heartbeat(site):
    return Heartbeat.model_validate_json(site.headers()[HEARTBEAT_HEADER])


def edited(charter, **changes):
    return charter.model_copy(update={"study": charter.study.model_copy(update=changes)})


def reopen(federation, name, open_work):
    federation.sites[name].close()
    federation.sites[name] = MessageRouter(federation.output.site(name), open_work)


@pytest.fixture
def offer():
    def send(federation, charter):
        home = federation.output.coordinator
        with closing(Ledger(home.ledger, home.identity())) as ledger:
            return ledger.send(Open(charter=charter))

    return send


def test_a_study_edited_after_approval_is_a_new_offer_refused_on_the_record(make_federation, offer):
    federation = make_federation()
    home, site = federation.output.site("a"), federation.sites["a"]
    charter = edited(federation.charter, learning_rate=0.5)
    packet, id_ = offer(federation, charter), charter.digest()[:16]
    replies = {site.gate.answer(packet).header for _ in range(20)}
    *_, heard, said = entries = list(read_ledger(home.ledger))
    assert (len(entries), replies) == (3, {said.canonical()})
    assert (heard.body.message.body.charter, said.body.code) == (charter, Code.NOT_APPROVED)
    assert Charter.load(home.study(id_).offer) == charter
    assert (heartbeat(site).unapproved, heartbeat(site).declined) == ((id_,), ())

    decline(home, home.study(id_), "No.")
    site.gate.answer(packet)
    assert heartbeat(site).declined == (id_,)
    approve(home, charter, DataSource(folder=home.path), "0" * 64)
    assert heartbeat(site).unapproved == ()
    assert parse_message(site.gate.answer(packet).header).body.kind == "joined"
    assert audit(home.path).ok


def test_offers_are_bounded_and_never_displace_an_approval(make_federation, offer):
    federation = make_federation()
    home = federation.output.site("a")
    for seed in range(1, MAX_OFFERS + 4):
        federation.answer("a", offer(federation, last := edited(federation.charter, seed=seed)))
    assert sum(folder.offer.exists() for folder in home.studies()) == MAX_OFFERS
    assert home.study(last.digest()).offer.exists()
    assert home.study(federation.charter.digest()).approval.exists()
    assert len(heartbeat(federation.sites["a"]).unapproved) == MAX_OFFERS


def test_a_repeated_message_changes_nothing(make_federation):
    federation = make_federation(study=ONE_ROUND)
    ledger = federation.output.site("a").ledger

    def twice(site, packet, answer):
        reply, before = answer(packet), ledger.read_bytes()
        assert (answer(packet), ledger.read_bytes()) == (reply, before)
        return reply

    federation.intercept = twice
    assert federation.run().state.calibration


@pytest.mark.parametrize("restarts", [False, True])
def test_a_vector_from_before_a_withdrawal_is_never_summed(make_federation, restarts):
    def without_one(work):
        work.points[Split.TRAIN][0] = 0
        return work

    expected = make_federation(study=ONE_ROUND)
    without_one(expected.work["a"])
    federation = make_federation(study=ONE_ROUND)
    withdrawn = federation.output.site("a").withdrawn

    def read(home, approval, progress):
        work = PointsWork(approval.charter, 0, patients(train=30))
        return without_one(work) if withdrawn.exists() else work

    def withdraw_once_trained(site, packet, answer):
        body = parse_message(packet.header).body
        if body.kind == "mask" and body.context.step.stage == "train" and not withdrawn.exists():
            withdrawn.write_text("{}")
            if restarts:
                reopen(federation, "a", read)
        return answer(packet)

    reopen(federation, "a", read)
    federation.intercept = withdraw_once_trained
    assert federation.run().state.model.digest == expected.run().state.model.digest


def test_a_site_that_declines_while_it_finishes_keeps_no_release(make_federation):
    federation = make_federation(study=ONE_ROUND)
    home = federation.output.site("a")
    folder = home.study(federation.charter.digest())
    federation.work["a"].finish = lambda *_: decline(home, folder, "A withdrawal.")
    with pytest.raises(SiteRefused, match="not-approved"):
        federation.run()
    assert not folder.has_release()


def test_a_trial_is_the_drift_model_only_if_named_or_alone(make_federation):
    federation = make_federation(study=as_trial(STUDY))
    federation.run()
    home, trial = federation.output.site("a"), federation.charter
    assert released_study(home) == home.study(trial.digest())
    real = edited(trial, name="points", rounds=3)
    signed = SignedManifest.load(federation.output.release / MANIFEST_FILE)
    manifest = signed.manifest.model_copy(update={"charter": real})
    path = home.study(real.digest()).release / MANIFEST_FILE
    signed.model_copy(update={"manifest": manifest}).save(path)
    os.utime(path, (0, 0))
    assert released_study(home) == home.study(real.digest())
    assert released_study(home, "points-trial") == home.study(trial.digest())


def test_data_that_is_no_longer_the_approved_leaves_as_a_code(make_federation):
    def changed(home, approval, progress):
        raise InputError("/pacs/Synthetic_Name differs.", "Put it back.")

    federation = make_federation()
    reopen(federation, "a", changed)
    with pytest.raises(SiteRefused, match="data-unusable") as raised:
        federation.run()
    assert (
        "Synthetic_Name" not in str(raised.value) + federation.output.coordinator.ledger.read_text()
    )


def test_a_site_holds_one_studys_data_at_a_time(make_federation):
    federation, alive, most = make_federation(study=ONE_ROUND), weakref.WeakSet(), []

    def read(home, approval, progress):
        alive.add(work := PointsWork(approval.charter, 0, patients()))
        work.cycle = work
        most.append(len(alive))
        return work

    reopen(federation, "a", read)
    first = federation.charter
    federation.intercept = lambda site, packet, answer: (
        None if b'"stage":"scale"' in packet.header else answer(packet)
    )
    with pytest.raises(Exception, match="No answer came"):
        federation.run()
    federation.intercept = lambda site, packet, answer: answer(packet)
    study, weights = ONE_ROUND.model_copy(update={"name": "next"}), np.zeros(LAYOUT.size(), "f4")
    second = launch(federation.output.coordinator, study, first.sites, LAYOUT, weights)
    for name in "abc":
        approve(
            federation.output.site(name),
            second,
            DataSource(folder=federation.output.path),
            "0" * 64,
        )
    for federation.charter in (second, first):
        federation.run()
    assert (most, len(alive)) == ([1, 1, 1], 0)
    assert audit(federation.output.coordinator.path, [federation.output.site("a").path]).ok


def test_no_field_that_leaves_gives_a_rare_classs_count(make_federation):
    """Two sites that differ only in how many patients have one class say the very same."""

    def said(rare):
        federation = make_federation(study=ONE_ROUND)
        labels = federation.work["a"].labels[Split.TRAIN]
        labels[:] = np.r_[[2] * rare, np.arange(len(labels) - rare) % 2]
        federation.run()
        sent = [
            m for m in read_ledger(federation.output.site("a").ledger) if m.body.kind != "received"
        ]
        return [
            (m.body.kind, len(m.canonical()), m.entry.payload and m.entry.payload.size)
            for m in sent
        ]

    assert said(3) == said(11)


def test_sites_whose_folders_hold_nobody_give_no_model(make_federation):
    federation = make_federation(sites=dict.fromkeys("abc", patients(0, 0, 0, 0)))
    with pytest.raises(InputError, match="have 0, need 3"):
        federation.run()
    assert [request.step.stage for request in federation.work["a"].requests] == ["count"]
    assert not federation.output.release.exists()

"""`serve` and its sites over TLS: consent, the queue, outages and the live roster."""

import errno
import json
import ssl
import subprocess
import threading
from datetime import timedelta

import pytest

from fedward_client.runtime import service
from fedward_client.runtime.status import Status
from fedward_client.transport import supernode
from fedward_core.errors import FedwardError
from fedward_core.protocol.ledger import read_ledger
from fedward_core.protocol.messages import PROTOCOL
from fedward_core.study.release import read_release
from fedward_server.federation import certificates
from fedward_server.federation.certificates import ensure_tls
from fedward_server.federation.roster import Standing, read_roster
from fedward_server.protocol import secure_sum
from fedward_server.service import serve
from fedward_server.studies import presence
from fedward_server.studies.store import Phase, Presence
from fedward_strategies.audit.results import Status as Check
from tests.support.command import COMMAND
from tests.support.in_process import STUDY
from tests.support.relay import Relay
from tests.support.served import HOST, connections, points, wait_for

SHORT = STUDY.model_copy(update={"rounds": 1})


def named(name):
    return SHORT.model_copy(update={"name": name})


def kinds(ledger):
    return [
        (m.body.message if m.body.kind == "received" else m).body.kind for m in read_ledger(ledger)
    ]


class Held:
    """A site's work that stays in one round of training, with progress, until it is let go."""

    def __init__(self, round_number=1):
        self.round_number = round_number
        self.entered, self.go = threading.Event(), threading.Event()
        self.trained = []

    def __call__(self, home, approval, progress):
        work = points(home, approval, progress)
        train = work.train

        def held(loss, round_number):
            while round_number == self.round_number and not self.go.wait(0.05):
                self.entered.set()
                progress("Training", 2_001, 4_000)
            self.trained.append(round_number)
            return train(loss, round_number)

        work.train = held
        return work


def test_a_study_that_awaits_approval_holds_up_no_other_and_goes_on_by_itself(make_served):
    served = make_served()
    with connections() as seen:
        served.serve()
        served.start("abc")
        waiting = served.launch(named("waiting"), approved=False)
        served.approve(waiting, "ab")
        wait_for(lambda: served.view(waiting).status.waiting_for == {"c": Presence.UNAPPROVED})
        assert served.view(waiting).summary == "waiting for approval: c"
        assert served.site("c").study(waiting.charter).offer.exists()

        assert served.ended(served.launch(named("approved"))).phase == Phase.COMPLETE
        # However long it waited, the site was asked once.
        assert kinds(served.site("c").ledger).count("refused") <= 2
        assert served.view(waiting).phase == Phase.AWAITING_APPROVAL
        assert not served.audited("abc").checks(Check.NOT_MADE)
        served.approve(waiting, "c")
        assert served.ended(waiting).phase == Phase.COMPLETE
    assert set(seen) == {(HOST, served.port)}
    assert served.audited("abc").checks(Check.PASSED) == [1, 2, 3, 4, 5, 6, 7]


def test_a_slow_site_a_paused_one_and_a_dead_one_look_different(make_served, monkeypatch):
    monkeypatch.setattr(presence, "SLOW_SECONDS", 0.2)
    served, held = make_served(), Held()
    served.serve()
    served.start("ab")
    served.start("c", held)
    request = served.launch(SHORT)
    wait_for(lambda: served.presence("c") == Presence.SLOW)
    assert served.view(request).phase == Phase.RUNNING
    wait_for(lambda: served.store.serving().sites["c"].quarters == 2)
    contact = Status.load(served.site("c").status).last_contact
    wait_for(lambda: Status.load(served.site("c").status).last_contact > contact)

    served.site("c").paused.touch()
    wait_for(lambda: served.view(request).summary == "waiting for sites at train-0001: c (paused)")
    wait_for(lambda: "refused" in kinds(served.site("c").ledger))
    held.go.set()
    served.end("c")
    wait_for(lambda: served.view(request).status.waiting_for == {"c": Presence.OFFLINE})
    assert held.trained == []
    served.site("c").paused.unlink()
    served.start("c", held)
    assert served.ended(request).phase == Phase.COMPLETE
    served.audited("abc")


def test_under_a_quorum_a_late_site_is_waited_for_and_a_lost_one_is_not(make_served):
    served, held = make_served("abcd"), Held(2)
    served.serve()
    served.start("abc")
    request = served.launch(quorum=3, grace_seconds=0.3)
    wait_for(lambda: served.view(request).status.waiting_for == {"d": Presence.OFFLINE})
    served.start("d", held)
    wait_for(held.entered.is_set)
    served.end("d")
    view = served.ended(request)
    assert (view.phase, view.status.undelivered) == (Phase.PARTIAL, ("d",))
    assert view.status.training_losses[0] and view.status.training_losses[1:] == (None, None)

    served.end("coordinator")
    served.serve()
    served.start("d")
    wait_for(lambda: not served.view(request).status.undelivered)
    assert served.view(request).phase == Phase.PARTIAL
    release = read_release(served.site("d").study(request.charter).release)
    assert release.manifest == read_release(served.home.study(request.charter).release).manifest
    assert not served.audited("abcd").checks(Check.NOT_MADE)


def test_a_deadline_ends_the_wait_for_a_site_at_work(make_served):
    served, held = make_served("abcd"), Held()
    served.serve()
    served.start("abc")
    served.start("d", held)
    request = served.launch(STUDY, quorum=3, deadline_seconds=0.5)
    wait_for(lambda: served.view(request).status.missed)
    held.go.set()
    view = served.ended(request)
    assert (view.phase, view.status.undelivered) == (Phase.PARTIAL, ())
    assert "d" in view.status.missed
    served.audited("abcd")


def test_a_stop_a_resume_and_a_restart_cost_no_training(make_served):
    served, held = make_served(), Held()
    served.serve()
    served.start("ab")
    served.start("c", held)
    request = served.launch(SHORT)
    wait_for(lambda: held.entered.is_set() and served.view(request).status.waiting_for)
    served.store.stop(served.view(request))
    wait_for(lambda: not served.view(request).status.waiting_for)
    assert served.view(request).phase == Phase.STOPPED
    served.end("coordinator")
    assert served.store.serving() is None
    served.store.resume(served.view(request))
    served.serve()
    held.go.set()
    assert served.ended(request).phase == Phase.COMPLETE
    assert held.trained == [1]


def test_a_study_that_waits_for_a_lost_site_gives_way_to_one_without_it(make_served):
    served, held = make_served("abcd"), Held()
    served.serve()
    served.start("abc")
    served.start("d", held)
    first = served.launch(SHORT)
    wait_for(held.entered.is_set)
    second = served.launch(named("second"), sites="abc")
    wait_for(lambda: len(served.view(second).status.approved) == 3)
    assert (served.view(second).phase, served.view(second).status.step) == (Phase.QUEUED, None)
    served.end("d")
    assert served.ended(second).phase == Phase.COMPLETE
    served.start("d")
    assert served.ended(first).phase == Phase.COMPLETE
    assert not served.audited("abcd").checks(Check.NOT_MADE)


def test_a_connection_cut_in_round_3_and_a_coordinator_killed_in_round_4(make_served):
    served, third, fourth = make_served(), Held(3), Held(4)
    command = [*COMMAND, "serve", "--home", served.home.path, "--status-port", "0"]
    with Relay(served.port) as relay, subprocess.Popen(command) as server:
        threading.Thread(target=relay.serve_forever, args=[0.01], daemon=True).start()
        try:
            served.start("a", third, relay.address)
            served.start("b", fourth)
            served.start("c")
            request = served.launch(STUDY.model_copy(update={"rounds": 4}))
            wait_for(third.entered.is_set)
            # As a firewall drops connections that look idle.
            relay.cuts += [0, 0]
            third.go.set()
            wait_for(fourth.entered.is_set)
        finally:
            server.kill()
        server.wait()
        served.serve()
        fourth.go.set()
        assert served.ended(request).phase == Phase.COMPLETE
        served.end("a")
        relay.shutdown()
    assert (relay.cuts, third.trained, fourth.trained) == ([], [1, 2, 3, 4], [1, 2, 3, 4])
    # Check 3 is that no masking key served twice.
    assert not served.audited("abc").checks(Check.NOT_MADE)


def test_a_certificate_near_its_end_is_a_warning(make_served, monkeypatch):
    monkeypatch.setattr(certificates, "AUTHORITY_LIFE", timedelta(days=30))
    served = make_served()
    served.serve()
    assert "authority is valid only until" in " ".join(served.store.serving().warnings)


def test_a_crash_at_launch_and_a_full_disk_fail_the_study_and_lose_nothing(
    make_served, monkeypatch
):
    served = make_served()
    broken, request = served.launch(named("broken")), served.launch()
    served.home.study(broken.charter).initial_weights.write_bytes(b"damaged")
    write = secure_sum.write_atomic

    def full(path, content, **options):
        if path.match("train-0003/sum"):
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, content, **options)

    monkeypatch.setattr(secure_sum, "write_atomic", full)
    served.serve()
    served.start("abc")
    assert "initial-weights.f32 is missing, or" in served.ended(broken).summary
    view = served.ended(request)
    assert (view.phase, view.rounds_done) == (Phase.FAILED, 2)
    assert "No space left" in view.status.cause
    monkeypatch.setattr(secure_sum, "write_atomic", write)
    served.store.resume(view)
    assert served.ended(request).phase == Phase.COMPLETE


def test_the_roster_and_the_certificate_are_followed_live(make_served, monkeypatch):
    monkeypatch.setattr(service, "RETRY_SECONDS", 0.1)
    served, held = make_served(), Held()
    served.serve()
    with pytest.raises(FedwardError, match="Another fedward process"):
        serve(served.home, threading.Event(), HOST, 0)
    served.start("ab")
    served.start("c", held)
    request = served.launch(SHORT)
    wait_for(held.entered.is_set)

    served.admit("d")
    served.start("d")
    wait_for(lambda: served.presence("d") == Presence.CONNECTED)
    doomed = served.launch(named("doomed"), approved=False)
    # It has refused the offer, while c is too busy to answer.
    wait_for(lambda: served.view(doomed).status.waiting_for.keys() == {"c"})
    member = read_roster(served.home).sites["d"]
    served.set_member("d", member.model_copy(update={"standing": Standing.REVOKED}))
    assert "revoked" in served.ended(doomed).status.cause
    assert "revoked" in wait_for(lambda: Status.load(served.site("d").status).link_fault)

    # A renewed node key, as after a theft, with the signing key that the study names.
    served.end("a")
    served.site("a").node_key.unlink()
    served.admit("a")
    served.start("a")
    renewed = ensure_tls(served.home.tls, [HOST, "localhost"]).certificate.read_text()
    wait_for(lambda: ssl.get_server_certificate((HOST, served.port)).split() == renewed.split())
    held.go.set()
    assert served.ended(request).phase == Phase.COMPLETE
    assert held.trained == [1]


@pytest.mark.parametrize(
    ("version", "who"), [(PROTOCOL - 1, "The site a"), (PROTOCOL + 1, "The coordinator")]
)
def test_another_protocol_version_is_refused_before_training(
    make_served, monkeypatch, version, who
):
    monkeypatch.setattr(supernode, "PROTOCOL", version)
    served = make_served()
    served.serve()
    request = served.launch()
    served.start("a")
    assert served.ended(request).status.remedy == f"{who} must upgrade fedward."
    remedy = wait_for(lambda: Status.load(served.site("a").status).link_remedy)
    assert remedy == f"{who.replace('The site a', 'This site')} must upgrade fedward."
    wait_for(lambda: served.presence("a") == Presence.OTHER_VERSION)
    with pytest.raises(FedwardError, match=f"{who} must upgrade"):
        served.launch(named("another"))
    assert kinds(served.site("a").ledger) == ["approved"]


def test_a_heartbeat_holds_fixed_codes_and_no_count(make_served):
    served, held = make_served(), Held()
    heartbeats, parse = set(), presence._parsed
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(presence, "_parsed", lambda text: heartbeats.add(text) or parse(text))
        served.serve()
        served.start("ab")
        served.start("c", held)
        served.launch(SHORT)
        wait_for(lambda: any('"quarters":2' in heartbeat for heartbeat in set(heartbeats)))
    working = next(
        json.loads(heartbeat) for heartbeat in set(heartbeats) if '"quarters":2' in heartbeat
    )
    assert working == {
        "activity": "working",
        "quarters": 2,
        "unapproved": [],
        "declined": [],
        "shared": None,
    }

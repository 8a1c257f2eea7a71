"""What the coordinator takes from a pulse, which a site can fill with anything."""

from contextlib import ExitStack, closing
from datetime import timedelta

from hypothesis import given
from hypothesis import strategies as st

from fedward_core.protocol.heartbeat import MAX_HEARTBEAT_BYTES, MAX_OFFERS, Activity, Heartbeat
from fedward_core.protocol.ledger import Ledger, read_ledger
from fedward_core.protocol.messages import DriftVerdict, Joined
from fedward_server.status import drift_verdicts
from fedward_server.studies.presence import _parsed
from fedward_server.studies.store import StudyStatus, StudyView
from tests.support.served import Homes


def test_only_a_sites_own_newer_verdict_on_its_own_study_is_recorded(tmp_path, monkeypatch):
    homes = Homes(tmp_path)
    order = homes.launch()
    studies = {order.id: StudyView(order, StudyStatus(approved=("a", "b")))}
    with ExitStack() as stack:
        own, a, b = (
            stack.enter_context(closing(Ledger(home.ledger, home.identity())))
            for home in (homes.home, homes.site("a"), homes.site("b"))
        )
        older, newer, newest, by_b = (
            ledger.append(DriftVerdict(charter=order.charter, verdict=word))
            for ledger, word in ((a, "stable"), (a, "drift"), (a, "watch"), (b, "stable"))
        )
        elsewhere = a.append(DriftVerdict(charter="0" * 64, verdict="stable"))
        book = drift_verdicts.DriftVerdictLog(homes.store, own)
        for message in (by_b, elsewhere, a.append(Joined(charter=order.charter)), newer, newest):
            book.take("a", message, studies)
        monkeypatch.setattr(drift_verdicts, "AT_MOST_EVERY", timedelta(0))
        for message in (older, newer):
            book.take("a", message, studies)
    assert [entry.body.message for entry in read_ledger(homes.home.ledger)] == [newer]
    assert homes.store.verdicts().sites["a"].verdict == "drift"

    ids = ("f" * 16,) * MAX_OFFERS
    fullest = Heartbeat(activity=Activity.STALLED, unapproved=ids, declined=ids, shared=newer)
    assert _parsed(fullest.canonical().decode()[:MAX_HEARTBEAT_BYTES]) == fullest


@given(st.integers(0, 80), st.text(st.characters(max_codepoint=255), max_size=8))
def test_a_damaged_pulse_is_read_as_some_pulse(place, noise):
    text = Heartbeat(activity=Activity.WORKING, quarters=2).canonical().decode()
    assert _parsed(text[:place] + noise + text[place + 1 :]).quarters in range(4)

import gc
import mmap
import random
import re
import socket
import threading
import tracemalloc

import pytest
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

from fedward_core.errors import FedwardError
from fedward_core.transport.flower_objects import CHUNK_BYTES
from fedward_core.transport.flower_records import INLINE_BYTES
from fedward_core.transport.packet import MAX_HEADER_BYTES, Packet
from fedward_server.transport.superlink import fleet_api, open_link
from tests.end_to_end.flower.federation import HOST, PATIENCE, echo, wait_until

noise = random.Random(0).randbytes


@pytest.mark.parametrize(
    "payload",
    [
        pytest.param(b"", id="empty"),
        pytest.param(noise(32), id="inline"),
        pytest.param(noise(INLINE_BYTES - 100), id="largest inline"),
        pytest.param(bytearray(noise(INLINE_BYTES)), id="one chunk"),
        pytest.param(memoryview(noise(2 * CHUNK_BYTES + 4)).cast("I"), id="chunks of a typed view"),
        pytest.param(bytes(2 * CHUNK_BYTES + 1), id="equal chunks"),
    ],
)
def test_each_site_gets_its_own_header_and_the_shared_payload(federation, payload):
    federation.open()
    for site in "abc":
        federation.start(site)
    replies = federation.exchange({site: Packet(site.encode(), payload) for site in "abc"})
    assert {site: reply.header for site, reply in replies.items()} == {
        "a": b"re:a",
        "b": b"re:b",
        "c": b"re:c",
    }
    assert all(bytes(reply.payload) == bytes(payload) for reply in replies.values())


def test_the_uploads_of_further_sites_wait_on_disk_and_leave_no_file(federation, monkeypatch):
    monkeypatch.setattr(fleet_api, "SITES_IN_MEMORY", 1)
    before, payload = set(federation.folder.iterdir()), noise(CHUNK_BYTES + 4)
    federation.open()
    for site in "ab":
        federation.start(site)
    replies = federation.exchange(dict.fromkeys("ab", Packet(b"", payload)))
    assert [isinstance(replies[site].payload.obj, mmap.mmap) for site in "ab"] == [False, True]
    assert bytes(replies["b"].payload) == payload
    assert set(federation.folder.iterdir()) == before


def test_the_largest_header_travels_and_a_larger_one_is_refused(federation):
    federation.open()
    federation.start("a", lambda packet: packet)
    packet = Packet(noise(MAX_HEADER_BYTES))
    assert federation.exchange({"a": packet}) == {"a": packet}
    with pytest.raises(FedwardError, match="too large"):
        federation.exchange({"a": Packet(packet.header + b"!")})


def test_replies_come_as_they_arrive_and_a_late_site_is_waited_for(federation):
    federation.open()
    federation.start("b")

    def main(channel):
        replies = channel.exchange({"a": Packet(b"1"), "b": Packet(b"1")})
        first = next(replies)
        federation.start("a")
        return [first, *replies]

    assert federation.run(main) == [("b", Packet(b"re:1")), ("a", Packet(b"re:1"))]


@pytest.mark.parametrize("late_reply_size", [0, 2 * INLINE_BYTES])
def test_a_reply_to_an_abandoned_exchange_never_surfaces(federation, late_reply_size):
    federation.open()
    working, abandoned = threading.Event(), threading.Event()

    def slow(packet):
        working.set()
        abandoned.wait(PATIENCE)
        return echo(packet)

    federation.start("a", lambda packet: working.wait(PATIENCE) and echo(packet))
    federation.start("b", slow)

    def main(channel):
        next(channel.exchange(dict.fromkeys("ab", Packet(b"old", bytes(late_reply_size)))))
        abandoned.set()
        return list(channel.exchange({"b": Packet(b"new")}))

    assert federation.run(main) == [("b", Packet(b"re:new"))]


@pytest.mark.parametrize("error", [KeyboardInterrupt(), FedwardError("cause", "remedy")])
def test_what_watch_raises_propagates_unchanged(federation, error):
    def watch():
        raise error

    federation.open()
    with pytest.raises(type(error)) as raised:
        federation.exchange({"a": Packet(b"")}, watch)
    assert raised.value is error


def test_a_site_that_stops_after_its_last_answer_still_delivers_it(federation):
    link, stop = federation.open(), threading.Event()

    def last_answer(packet):
        stop.set()
        wait_until(lambda: not link._state.get_nodes(link._state.run.run_id))
        return echo(packet)

    site = federation.start("a", last_answer, stop=stop)
    assert federation.exchange({"a": Packet(b"bye")}) == {"a": Packet(b"re:bye")}
    assert site.result(PATIENCE) is None


def test_an_exception_stays_at_the_site(federation, caplog):
    def fail(packet):
        raise OSError("cannot read Jane_Doe.dcm")

    link, replies, app = federation.open(), [], ServerApp()
    federation.start("a", fail)
    assert federation.exchange({"a": Packet(b"")}) == {"a": Packet(b"")}
    assert "Site 'a' failed to answer" in caplog.text
    assert "Jane_Doe" in caplog.text

    @app.main()
    def see_what_arrives(grid, context):
        replies.extend(grid.send_and_receive([Message(RecordDict(), link.nodes["a"], "query")]))

    link.run(app)
    assert [reply.error.reason for reply in replies] == [None]


def test_a_reply_that_is_no_packet_names_its_site(federation, caplog):
    app = ClientApp()

    @app.query()
    def reply(message, context):
        return Message(RecordDict({"header": ConfigRecord({"bytes": 7})}), reply_to=message)

    federation.open()
    federation.start("a", app=app)
    assert federation.exchange({"a": Packet(b"")}) == {"a": Packet(b"")}
    assert re.search(r"From site 'a'.*no fedward packet", caplog.text)


def test_memory_is_flat_without_the_garbage_collector(federation):
    size, used = 2**20, []

    def measure(packet):
        used.append(tracemalloc.get_traced_memory()[0])
        return packet

    def main(channel):
        for _ in range(30):
            dict(channel.exchange({"a": Packet(b"", noise(size))}))

    federation.open()
    federation.start("a", measure)
    gc.disable()
    tracemalloc.start()
    try:
        federation.run(main)
    finally:
        tracemalloc.stop()
        gc.enable()
    assert min(used[-10:]) - min(used[:10]) < size


def test_closing_with_sites_connected_leaves_no_port_thread_or_noise(federation, capfd, caplog):
    with open_link(HOST, 0, federation.tls, federation.keys) as federation.link:
        federation.start("a")
        federation.exchange({"a": Packet(b"")})
        wait_until(lambda: federation.link._state.held_pulls)
    assert "door" not in [thread.name for thread in threading.enumerate()]
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((HOST, federation.link.port))
    assert capfd.readouterr() == ("", "")
    assert caplog.text == ""


def test_a_port_in_use_and_a_shared_key_are_explained(federation):
    port = federation.open().port
    with (
        pytest.raises(FedwardError, match=f"cannot listen on {HOST}, port {port}"),
        open_link(HOST, port, federation.tls, federation.keys),
    ):
        pass
    with (
        pytest.raises(FedwardError, match="Site 'b' has the same node key"),
        open_link(HOST, 0, federation.tls, dict.fromkeys("ab", federation.keys["a"])),
    ):
        pass

import random
import subprocess
import sys
import threading

import pytest

from fedward_client.transport import supernode
from fedward_core.transport.flower_objects import CHUNK_BYTES
from fedward_core.transport.packet import Packet
from fedward_server.transport.superlink import open_link
from tests.end_to_end.flower.federation import HOST, PATIENCE, echo, wait_until

SITE_THAT_IS_KILLED = """
import os, signal, sys, threading
from pathlib import Path
from fedward_client.transport.client_app import client_app
from fedward_client.transport.supernode import run_node

app = client_app(lambda packet: os.kill(os.getpid(), signal.SIGKILL))
run_node(app, sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), threading.Event())
"""


def test_a_site_killed_at_work_gets_its_request_again_on_restart(federation):
    address = f"{HOST}:{federation.open().port}"
    arguments = [address, federation.tls.authority, federation.folder / "a"]
    process = subprocess.Popen([sys.executable, "-c", SITE_THAT_IS_KILLED, *arguments])
    federation.cleanup.enter_context(process)
    federation.cleanup.callback(process.kill)
    restarted = []

    def restart_once_dead():
        if process.poll() is not None and not restarted:
            restarted.append(federation.start("a"))

    packet = Packet(b"train", bytes(range(256)) * 4096)
    assert federation.exchange({"a": packet}, restart_once_dead) == {"a": echo(packet)}
    assert process.returncode == -9


def test_a_site_waits_for_the_coordinator_and_rides_out_its_restart(federation):
    with open_link(HOST, 0, federation.tls, federation.keys) as federation.link:
        port = federation.link.port
    federation.start("a")
    for header in (b"first", b"second"):
        with open_link(HOST, port, federation.tls, federation.keys) as federation.link:
            assert federation.exchange({"a": Packet(header)}) == {"a": Packet(b"re:" + header)}


def test_a_cut_transfer_resumes_and_the_site_works_once(federation):
    federation.open()
    packet, asked = Packet(b"", random.Random(0).randbytes(3 * CHUNK_BYTES)), []
    # Halfway through the last chunk down, and then halfway through the last chunk up.
    relay = federation.relay(cuts=[2.5 * CHUNK_BYTES, 6 * CHUNK_BYTES])
    federation.start("a", lambda p: asked.append(p.header) or echo(p), address=relay.address)
    assert federation.exchange({"a": packet}) == {"a": echo(packet)}
    assert relay.cuts == []
    assert len(asked) == 1
    assert relay.forwarded < 7.2 * CHUNK_BYTES


@pytest.mark.parametrize("seed", range(3))
def test_every_reply_comes_once_wherever_the_connection_is_cut(federation, seed):
    federation.open()
    cuts, asked = sorted(random.Random(seed).sample(range(60_000), 8)), []
    relay = federation.relay(cuts=cuts)
    federation.start("a", lambda p: asked.append(p.header) or echo(p), address=relay.address)
    packets = [Packet(b"%d" % number) for number in range(30)]
    replies = federation.run(lambda channel: [list(channel.exchange({"a": p})) for p in packets])
    assert replies == [[("a", echo(packet))] for packet in packets]
    assert asked == [packet.header for packet in packets]
    assert relay.cuts == []


def test_a_request_that_flower_loses_is_sent_again(federation):
    link, asked = federation.open(), []

    def lose_the_first(packet):
        asked.append(packet)
        if len(asked) == 1:
            with link._state.lock:
                link._state.end_turn(link.nodes["a"])
        return Packet(b"attempt %d" % len(asked))

    federation.start("a", lose_the_first)
    assert federation.exchange({"a": Packet(b"train")}) == {"a": Packet(b"attempt 2")}
    assert asked == [Packet(b"train")] * 2


def test_heartbeats_go_on_while_a_site_works(federation, monkeypatch):
    monkeypatch.setattr(supernode, "HEARTBEAT_SECONDS", 0.01)
    link = federation.open()

    def online_until():
        return link._state.nodes[link.nodes["a"]].online_until

    def work_until_a_heartbeat(packet):
        before = online_until()
        wait_until(lambda: online_until() > before)
        return echo(packet)

    federation.start("a", work_until_a_heartbeat)
    assert federation.exchange({"a": Packet(b"")}) == {"a": Packet(b"re:")}


def test_an_idle_site_waits_on_one_held_pull_until_it_is_stopped(federation):
    link, stop = federation.open(), threading.Event()
    site = federation.start("a", stop=stop)
    wait_until(lambda: link.nodes["a"] in link._state.held_pulls)
    stop.set()
    assert site.result(PATIENCE) is None
    assert not link._state.held_pulls

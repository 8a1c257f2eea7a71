"""A real link and real sites on loopback, and a relay that can cut their connection."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

from fedward_client.transport.client_app import client_app
from fedward_client.transport.supernode import ensure_node_key, run_node
from fedward_core.transport.packet import Packet
from fedward_server.federation.certificates import ensure_tls
from fedward_server.transport.server_app import server_app
from fedward_server.transport.superlink import open_link
from tests.support.relay import relay
from tests.support.run_study import WaitForEver

HOST = "127.0.0.1"
NAME = "coordinator.test"  # reached only through a relay, never looked up
PATIENCE = 30


def echo(packet):
    return Packet(b"re:" + packet.header, packet.payload)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


class Federation:
    def __init__(self, folder, cleanup):
        self.folder = folder
        self.cleanup = cleanup
        self.tls = ensure_tls(folder / "tls", [HOST, NAME])
        self.keys = {site: ensure_node_key(folder / site) for site in "abc"}

    def open(self):
        self.link = self.cleanup.enter_context(open_link(HOST, 0, self.tls, self.keys, self.folder))
        return self.link

    def start(self, site, answer=echo, *, address=None, authority=None, stop=None, app=None):
        """Run a site in a thread, and return its future."""
        stop = stop or threading.Event()
        threads = self.cleanup.enter_context(ThreadPoolExecutor(1))
        self.cleanup.callback(stop.set)
        return threads.submit(
            run_node,
            app or client_app(answer),
            address or f"{HOST}:{self.link.port}",
            authority or self.tls.authority,
            self.folder / site,
            stop,
        )

    def run(self, main, watch=lambda: None):
        """Run `main(channel)` as the ServerApp, and return its result."""
        deadline, results = time.monotonic() + PATIENCE, []

        def watch_the_clock():
            assert time.monotonic() < deadline, "gave up waiting"
            watch()

        def run(channel):
            policy = WaitForEver(watch_the_clock)
            exchange = partial(channel.exchange, needed=0, wait_policy=policy)
            results.append(main(SimpleNamespace(exchange=exchange)))

        app = server_app(run, self.link.nodes)
        self.link.run(app)
        return results[0]

    def exchange(self, packets, watch=lambda: None):
        return self.run(lambda channel: dict(channel.exchange(packets)), watch)

    def relay(self, **options):
        return self.cleanup.enter_context(relay(self.link.port, **options))

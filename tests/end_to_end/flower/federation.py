"""A real link and real sites on loopback, and a relay that can cut the line between them."""

import select
import socket
import socketserver
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from fedward_client.transport.client_app import client_app
from fedward_client.transport.supernode import ensure_node_key, run_node
from fedward_core.transport.packet import Packet
from fedward_server.federation.certificates import ensure_tls
from fedward_server.transport.server_app import server_app
from fedward_server.transport.superlink import open_link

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

        app = server_app(lambda c: results.append(main(c)), self.link.nodes, watch_the_clock)
        self.link.run(app)
        return results[0]

    def exchange(self, packets, watch=lambda: None):
        return self.run(lambda channel: dict(channel.exchange(packets)), watch)

    def relay(self, **options):
        relay = self.cleanup.enter_context(Relay(self.link.port, **options))
        threading.Thread(target=relay.serve_forever, args=[0.01], daemon=True).start()
        self.cleanup.callback(relay.shutdown)
        return relay


class Relay(socketserver.ThreadingTCPServer):
    """Forwards to a loopback port, as a CONNECT proxy if asked. Cuts the line at each of `cuts`."""

    daemon_threads = True

    def __init__(self, port, cuts=(), proxy=False):
        super().__init__((HOST, 0), None)
        self.address = f"{HOST}:{self.server_address[1]}"
        self.port, self.cuts, self.proxy = port, list(cuts), proxy
        self.forwarded = 0
        self.connect_requests = []

    def finish_request(self, site, _):
        with suppress(OSError), socket.create_connection((HOST, self.port)) as link:
            for end in (site, link):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            if self.proxy:
                with site.makefile("rb") as lines:
                    self.connect_requests.append(b"".join(iter(lines.readline, b"\r\n")))
                site.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while True:
                for source in select.select([site, link], [], [])[0]:
                    data = source.recv(2**16)
                    self.forwarded += len(data)
                    if self.cuts and self.forwarded >= self.cuts[0]:
                        del self.cuts[0]
                        return
                    if not data:
                        return
                    (link if source is site else site).sendall(data)

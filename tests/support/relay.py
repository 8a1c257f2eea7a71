"""A loopback relay that counts what passes, cuts connections, and can stand for a slow link."""

import math
import queue
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

HOST = "127.0.0.1"


class Direction:
    """One direction of a link. All its connections share the rate."""

    def __init__(self, bits_a_second: float, delay: float) -> None:
        self._bits_a_second = bits_a_second
        self._delay = delay
        self._lock = threading.Lock()
        self._free_at = 0.0
        self._passed: list[tuple[float, int]] = []

    def megabytes(self, start: float, end: float) -> float:
        return sum(size for moment, size in self._passed if start <= moment < end) / 1e6

    def carry(
        self, source: socket.socket, target: socket.socket, is_cut: Callable[[int], bool]
    ) -> None:
        """Forward until the source ends or the connection is cut, and then close both ends."""
        in_flight = queue.SimpleQueue[tuple[float, bytes]]()
        delivering = threading.Thread(target=_deliver, args=[in_flight, target], daemon=True)
        delivering.start()
        with suppress(OSError):
            while (data := source.recv(2**16)) and not is_cut(len(data)):
                with self._lock:
                    now = time.time()
                    self._free_at = max(self._free_at, now) + 8 * len(data) / self._bits_a_second
                    self._passed.append((sent := self._free_at, len(data)))
                in_flight.put((sent + self._delay, data))
                # A short queue, as in a router: waking late must not leave the link idle.
                time.sleep(max(0.0, sent - time.time() - 0.05))
        in_flight.put((0.0, b""))
        delivering.join()
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Relay(socketserver.ThreadingTCPServer):
    """Forwards to a loopback port, as a CONNECT proxy if asked.

    It cuts the connection when `forwarded`, in bytes, reaches each of `cuts`. The rate and the
    delay, in seconds, hold each way.
    """

    daemon_threads = True

    def __init__(
        self,
        port: int,
        cuts: Iterable[int] = (),
        proxy: bool = False,
        bits_a_second: float = math.inf,
        delay: float = 0.0,
    ) -> None:
        super().__init__((HOST, 0), socketserver.BaseRequestHandler)
        self.address = f"{HOST}:{self.server_address[1]}"
        self.port, self.cuts, self.proxy = port, list(cuts), proxy
        self.up, self.down = Direction(bits_a_second, delay), Direction(bits_a_second, delay)
        self.forwarded = 0
        self.connect_requests: list[bytes] = []
        self._lock = threading.Lock()

    def finish_request(self, site: socket.socket, _: object) -> None:
        with suppress(OSError), socket.create_connection((HOST, self.port)) as server:
            for end in (site, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            if self.proxy:
                with site.makefile("rb") as lines:
                    self.connect_requests.append(b"".join(iter(lines.readline, b"\r\n")))
                site.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            up = threading.Thread(
                target=self.up.carry, args=[site, server, self._is_cut], daemon=True
            )
            up.start()
            self.down.carry(server, site, self._is_cut)
            up.join()

    def _is_cut(self, size: int) -> bool:
        with self._lock:
            self.forwarded += size
            if is_due := bool(self.cuts) and self.forwarded >= self.cuts[0]:
                del self.cuts[0]
            return is_due


@contextmanager
def relay(port: int, **options: object) -> Iterator[Relay]:
    """A running `Relay`."""
    with Relay(port, **options) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield running
        finally:
            running.shutdown()


def _deliver(in_flight: queue.SimpleQueue[tuple[float, bytes]], target: socket.socket) -> None:
    with suppress(OSError):
        for due, data in iter(in_flight.get, (0.0, b"")):
            time.sleep(max(0.0, due - time.time()))
            target.sendall(data)

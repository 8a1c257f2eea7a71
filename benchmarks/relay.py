"""A loopback relay that counts what passes, and can stand for a slow, distant line."""

import math
import queue
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tests.support.served import HOST


class Direction:
    """One way of a line. All its connections share the rate."""

    def __init__(self, bits_a_second: float, delay: float) -> None:
        self._bits_a_second = bits_a_second
        self._delay = delay
        self._lock = threading.Lock()
        self._free_at = 0.0
        self._passed: list[tuple[float, int]] = []

    def megabytes(self, start: float, end: float) -> float:
        return sum(size for moment, size in self._passed if start <= moment < end) / 1e6

    def carry(self, source: socket.socket, target: socket.socket) -> None:
        in_flight = queue.SimpleQueue[tuple[float, bytes]]()
        delivering = threading.Thread(target=_deliver, args=[in_flight, target], daemon=True)
        delivering.start()
        with suppress(OSError):
            while data := source.recv(2**16):
                with self._lock:
                    now = time.time()
                    self._free_at = max(self._free_at, now) + 8 * len(data) / self._bits_a_second
                    self._passed.append((sent := self._free_at, len(data)))
                in_flight.put((sent + self._delay, data))
                # A short queue, as in a router: waking late must not leave the line idle.
                time.sleep(max(0.0, sent - time.time() - 0.05))
        in_flight.put((0.0, b""))
        delivering.join()


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, port: int, bits_a_second: float, delay: float) -> None:
        super().__init__((HOST, 0), socketserver.BaseRequestHandler)
        self.address = f"{HOST}:{self.server_address[1]}"
        self.up, self.down = Direction(bits_a_second, delay), Direction(bits_a_second, delay)
        self._port = port

    def finish_request(self, site: socket.socket, _: object) -> None:
        with suppress(OSError), socket.create_connection((HOST, self._port)) as server:
            for end in (site, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            threading.Thread(target=self.up.carry, args=[site, server], daemon=True).start()
            self.down.carry(server, site)


@contextmanager
def relay(port: int, bits_a_second: float = math.inf, delay: float = 0.0) -> Iterator[Relay]:
    """To a loopback port. The rate and the delay, in seconds, hold each way."""
    with Relay(port, bits_a_second, delay) as line:
        threading.Thread(target=line.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield line
        finally:
            line.shutdown()


def _deliver(in_flight: queue.SimpleQueue[tuple[float, bytes]], target: socket.socket) -> None:
    with suppress(OSError):
        for due, data in iter(in_flight.get, (0.0, b"")):
            time.sleep(max(0.0, due - time.time()))
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)

"""The read-only status page. It listens on loopback, and shows what `fedward study` shows."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from fedward_core.errors import FedwardError
from fedward_core.report import PALETTE, render
from fedward_server.status.progress import stage_progress
from fedward_server.studies.store import StudyStore, StudyView, now

log = logging.getLogger(__name__)

LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")
REFRESH_SECONDS = 5
STUDIES_SHOWN = 20
WIDTH, HEIGHT = 560, 130

# Any port, for an SSH tunnel. Another name could be a stranger's, pointed at this machine.
_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)


@dataclass(frozen=True)
class Curves:
    highest: float
    lowest: float
    lines: list[tuple[str, str, list[tuple[float, float]]]]
    """Each one's name, colour and points."""


def page(store: StudyStore) -> str:
    return render(
        __package__,
        "page.html",
        serving=store.serving(),
        studies=store.studies()[::-1][:STUDIES_SHOWN],
        verdicts=store.verdicts().sites,
        curves_of=_curves,
        stage_of=partial(stage_progress, store),
        width=WIDTH,
        height=HEIGHT,
        home=store.home,
        now=now(),
    )


@contextmanager
def open_status_page(store: StudyStore, port: int) -> Iterator[str]:
    """Serve from a background thread, and yield the page's address."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            hosts = self.headers.get_all("Host", [])
            if len(hosts) != 1 or not _HOST.fullmatch(hosts[0]):
                return self.send_error(HTTPStatus.MISDIRECTED_REQUEST)
            if self.path != "/":
                return self.send_error(HTTPStatus.NOT_FOUND)
            try:
                content = page(store).encode()
            except (FedwardError, OSError) as error:
                return self.send_error(HTTPStatus.INTERNAL_SERVER_ERROR, explain=str(error))
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.send_header("Content-Length", str(len(content)))
            self.send_header("Content-Security-Policy", "frame-ancestors 'none'")
            self.send_header("Cache-Control", "no-store")
            self.send_header("Refresh", str(REFRESH_SECONDS))
            self.end_headers()
            self.wfile.write(content)
            return None

        def log_message(self, format: str, *args: object) -> None:
            log.debug(format, *args)

    try:
        server = ThreadingHTTPServer((LOOPBACK_NAMES[0], port), Handler)
    except OSError as error:
        raise FedwardError(
            f"There is no status page, since port {port} cannot be used: {error.strerror}.",
            "Choose another with --status-port.",
        ) from error
    with server:
        threading.Thread(target=server.serve_forever, args=[0.2], name="page", daemon=True).start()
        try:
            yield f"http://{LOOPBACK_NAMES[0]}:{server.server_port}/"
        finally:
            server.shutdown()


def _curves(study: StudyView) -> Curves | None:
    series = {
        "training": list(enumerate(study.report.training_losses, 1)),
        "validation": list(enumerate(study.report.validation_losses)),
    }
    known = {name: [(x, y) for x, y in each if y is not None] for name, each in series.items()}
    losses = [y for each in known.values() for _, y in each]
    if not losses:
        return None
    highest, lowest = max(losses), min(losses)

    def place(x: int, y: float) -> tuple[float, float]:
        down = (highest - y) / (highest - lowest) if highest > lowest else 0.5
        return round(WIDTH * x / study.order.rounds, 1), round(HEIGHT * down, 1)

    lines = [
        (name, colour, [place(*point) for point in points])
        for (name, points), colour in zip(known.items(), PALETTE, strict=False)
        if points
    ]
    return Curves(highest, lowest, lines)

"""The read-only status port. It listens on loopback, and shows what `fedward study` shows."""

import base64
import hashlib
import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files

from fedward_core.errors import FedwardError
from fedward_core.report import PALETTE, render
from fedward_server.report.files import report_path
from fedward_server.status.metrics import metrics
from fedward_server.status.progress import stage_progress
from fedward_server.status.snapshot import Snapshot, SnapshotReader
from fedward_server.studies.store import StudyStore, StudyView

log = logging.getLogger(__name__)

LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")
REFRESH_SECONDS = 2.0
"""How often the open page asks for news, and how long it waits for them."""
ENDED_STUDIES_SHOWN = 20
WIDTH, HEIGHT = 380, 100

_HTML = "text/html; charset=utf-8"
_PROMETHEUS = "text/plain; version=0.0.4; charset=utf-8"
_REPORT = re.compile(r"/studies/([0-9a-f]{16})/report\.html")
# Any port, for an SSH tunnel. Another name could be a stranger's, pointed at this machine.
_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)


@dataclass(frozen=True)
class Curves:
    """A study's losses by round, placed in the page's plot."""

    highest: float
    lowest: float
    lines: list[tuple[str, str, list[tuple[float, float]]]]
    """Each one's name, colour and points."""


def page(store: StudyStore, snapshot: Snapshot | None = None) -> str:
    snapshot = snapshot or SnapshotReader(store).read()
    ended = [study for study in snapshot.studies if study.phase.has_ended]
    script = (files(__package__) / "refresh.js").read_text("utf-8")
    return render(
        __package__,
        "page.html",
        snapshot=snapshot,
        studies=[study for study in snapshot.studies if not study.phase.has_ended]
        + ended[:ENDED_STUDIES_SHOWN],
        outage=_outage(store) if snapshot.is_stale else None,
        curves_of=_curves,
        stage_of=partial(_stage, store),
        has_report=lambda study: report_path(store.home, study.request.id).is_file(),
        width=WIDTH,
        height=HEIGHT,
        refresh_seconds=REFRESH_SECONDS,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


@contextmanager
def open_status_page(store: StudyStore, port: int) -> Iterator[str]:
    """Serve from a background thread, and yield the page's address."""
    reader = SnapshotReader(store)

    class Handler(BaseHTTPRequestHandler):
        """Answers one request for the page, the metrics or a study's report."""

        timeout = 10

        def do_GET(self) -> None:
            hosts = self.headers.get_all("Host", [])
            if len(hosts) != 1 or not _HOST.fullmatch(hosts[0]):
                return self.send_error(HTTPStatus.MISDIRECTED_REQUEST)
            if not (found := _document(reader, self.path)):
                return self.send_error(HTTPStatus.NOT_FOUND)
            media_type, content = found
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", media_type)
            self.send_header("Content-Length", str(len(content)))
            self.send_header("Content-Security-Policy", "frame-ancestors 'none'")
            self.send_header("Cache-Control", "no-store")
            with suppress(ConnectionError):  # The page gives up on a slow answer.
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


def _document(reader: SnapshotReader, path: str) -> tuple[str, bytes] | None:
    """The media type and the content at `path`."""
    store = reader.store
    if path == "/":
        return _HTML, page(store, reader.read()).encode(errors="backslashreplace")
    if path == "/metrics":
        return _PROMETHEUS, metrics(reader.read(), store.home)
    if study := _REPORT.fullmatch(path):
        with suppress(OSError):
            return _HTML, report_path(store.home, study[1]).read_bytes()
    return None


def _outage(store: StudyStore) -> FedwardError | None:
    """The disk's fault, if that is why the coordinator is silent. It runs, since it serves this."""
    with suppress(FedwardError, OSError):
        if not store.serving() and "not running," not in (outage := store.outage()).cause:
            return outage
    return None


def _stage(store: StudyStore, study: StudyView) -> str | None:
    try:
        return stage_progress(store, study)
    except (FedwardError, OSError):
        return "its charter cannot be read"


def _curves(study: StudyView) -> Curves | None:
    series = {
        "training": list(enumerate(study.status.training_losses, 1)),
        "validation": list(enumerate(study.status.validation_losses)),
    }
    known = {name: [(x, y) for x, y in each if y is not None] for name, each in series.items()}
    losses = [y for each in known.values() for _, y in each]
    if not losses:
        return None
    highest, lowest = max(losses), min(losses)

    def place(x: int, y: float) -> tuple[float, float]:
        down = (highest - y) / (highest - lowest) if highest > lowest else 0.5
        return round(WIDTH * x / study.request.rounds, 1), round(HEIGHT * down, 1)

    lines = [
        (name, colour, [place(*point) for point in points])
        for (name, points), colour in zip(known.items(), PALETTE, strict=False)
        if points
    ]
    return Curves(highest, lowest, lines)

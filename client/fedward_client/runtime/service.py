"""The site's long-running process, the same in a hospital and in a simulation."""

import logging
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

from fedward_client.home import SiteHome
from fedward_client.runtime import metrics
from fedward_client.runtime.executor import OpenWork, Stopping
from fedward_client.runtime.router import MessageRouter
from fedward_client.transport.client_app import client_app
from fedward_client.transport.supernode import Hooks, run_node
from fedward_core.errors import FedwardError, InputError

log = logging.getLogger(__name__)

RETRY_SECONDS = 5.0
CHORE_SECONDS = 10.0
WARM_UP_AFTER_SECONDS = 2.0


def run_site(
    home: SiteHome,
    address: str,
    open_work: OpenWork,
    stop: threading.Event,
    warm_up: Callable[[], str] | None = None,
    metrics_folder: Path | None = None,
) -> None:
    """Serve until `stop` is set, which also breaks off training. It is set on return.

    A failed connection, as from an expired certificate or a wrong clock, goes into the status
    file and is tried again, since it may be mended elsewhere while nobody is at the hospital.
    `warm_up` runs once, soon after the start, and no work runs beside it. It names the device.
    """
    with closing(MessageRouter(home, open_work, stop)) as site:
        chores = [threading.Thread(target=_do_chores, args=[site, stop, warm_up], daemon=True)]
        if metrics_folder:
            # Apart from the other chores, which wait for a task that may take hours.
            arguments = [site, home, metrics_folder, stop]
            chores.append(threading.Thread(target=_write_metrics, args=arguments, daemon=True))
        for thread in chores:
            thread.start()
        try:
            with suppress(Stopping):
                _answer(site, home, address, stop)
        finally:
            stop.set()
            for thread in chores:
                thread.join()


def _answer(site: MessageRouter, home: SiteHome, address: str, stop: threading.Event) -> None:
    app = client_app(site.gate.answer)
    hooks = Hooks(
        site.status.contact, site.status.link_fault, site.headers, site.has_news, site.claimant
    )
    while not stop.is_set():
        try:
            run_node(app, address, home.authority, home.node_key, stop, hooks)
        except FedwardError as error:
            site.status.link_fault(error)
            if isinstance(error, InputError):
                raise
            stop.wait(RETRY_SECONDS)


def _write_metrics(
    site: MessageRouter, home: SiteHome, folder: Path, stop: threading.Event
) -> None:
    delay = WARM_UP_AFTER_SECONDS
    while not stop.wait(delay):
        delay = metrics.EVERY_SECONDS
        try:
            metrics.write_for_site(home, folder, site.executor.activity()[0])
        except (FedwardError, OSError, ValueError) as error:
            log.error("Cannot write the metrics in %s: %s", folder, error)


def _do_chores(
    site: MessageRouter, stop: threading.Event, warm_up: Callable[[], str] | None
) -> None:
    # Connecting comes first, since that is what a health check waits for.
    if warm_up and not stop.wait(WARM_UP_AFTER_SECONDS):
        try:
            # As a task, since two threads that import PyTorch at once can each see half of it.
            with site.executor.task():
                site.status.device(warm_up())
        except Exception as error:
            site.status.fault(error)
    with suppress(Stopping):
        while not stop.is_set():
            site.executor.clear_if_unused()
            site.executor.purge_cache()
            site.drift.tick(datetime.now(UTC))
            stop.wait(CHORE_SECONDS)

"""Nothing between a site's yes and its first round waits for a timer."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from fedward_client.runtime import service
from fedward_client.runtime.router import MessageRouter
from fedward_client.runtime.status import Status
from fedward_client.transport import supernode
from fedward_core.protocol.ledger import Ledger
from fedward_core.protocol.messages import Open
from fedward_core.study.charter import Charter
from fedward_server.transport.superlink.fleet_api import FleetApi
from tests.support.served import Homes, points, wait_for


def test_an_approval_and_a_pause_are_news_until_told_and_progress_is_none(tmp_path):
    homes = Homes(tmp_path)
    order = homes.launch(approved=False)
    with closing(Ledger(homes.home.ledger, homes.home.identity())) as ledger:
        offer = ledger.send(Open(charter=Charter.load(homes.home.study(order.charter).charter)))
    with closing(MessageRouter(homes.site("a"), points)) as site:
        for event in (
            lambda: site.gate.answer(offer),
            lambda: homes.approve(order, "a"),
            homes.site("a").paused.touch,
            homes.site("a").paused.unlink,
        ):
            event()
            assert site.has_news()
            site.headers()
            assert not site.has_news()
        with site.executor.task():
            site.executor.progress("Training", 1, 2)
            assert not site.has_news()


def test_news_does_not_wait_for_the_next_heartbeat(make_served, monkeypatch):
    heard = threading.Event()
    monkeypatch.setattr(supernode, "HEARTBEAT_SECONDS", math.inf)
    monkeypatch.setattr(MessageRouter, "has_news", lambda site: True)
    beat = FleetApi._heartbeat
    monkeypatch.setattr(FleetApi, "_heartbeat", lambda *given: heard.set() or beat(*given))
    served = make_served("a")
    served.serve()
    served.start("a")
    wait_for(heard.is_set)


def test_a_site_that_cannot_warm_up_says_so_and_stays_up(tmp_path, monkeypatch):
    def warm_up():
        raise ImportError("no torch")

    monkeypatch.setattr(service, "WARM_UP_AFTER_SECONDS", 0)
    homes, stop = Homes(tmp_path, "a"), threading.Event()
    home = homes.site("a")
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(service.run_site, home, homes.address, points, stop, warm_up)
        try:
            fault = wait_for(lambda: home.status.exists() and Status.load(home.status).fault)
            assert fault == "ImportError: no torch"
            assert not running.done()
        finally:
            stop.set()

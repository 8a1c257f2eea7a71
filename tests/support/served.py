"""A real `serve` and real sites over TLS on loopback, with the linear stand-in for a network.

The parties run as threads here. `benchmarks/` runs the same two functions as processes.
"""

import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from fedward.simulation.output import Output
from fedward_client.consent.approval import approve
from fedward_client.consent.enrolment import join
from fedward_client.data.study_data import read_study_data
from fedward_client.home import DataSource, Policy
from fedward_client.runtime.service import run_site
from fedward_client.transport.supernode import ensure_node_key
from fedward_core.files import write_atomic
from fedward_core.progress import silent
from fedward_core.study.charter import Charter
from fedward_server.federation.certificates import ensure_tls
from fedward_server.federation.roster import Member, Roster, read_roster, roster_path
from fedward_server.service import serve
from fedward_server.studies.listener import Listener
from fedward_server.studies.store import StudyStore
from fedward_server.studies.submit import submit
from fedward_strategies.audit.verify import audit
from tests.support.in_process import LAYOUT, STUDY, PointsWork, patients

HOST = "127.0.0.1"
PATIENCE = 120


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


@contextmanager
def connections():
    """Every address that this process connects or sends to, or looks up, meanwhile."""
    seen, listening = [], [True]

    def hook(event, arguments):
        if listening and event in ("socket.connect", "socket.sendto"):
            seen.append(arguments[1])
        elif listening and event in ("socket.getaddrinfo", "socket.gethostbyname"):
            seen.append(arguments[:2])

    sys.addaudithook(hook)
    try:
        yield seen
    finally:
        listening.clear()


def seed_of(home):
    return int.from_bytes(home.path.name.encode()) % 251


def points(home, approval, progress):
    return PointsWork(approval.charter, seed_of(home), patients())


class Homes:
    """An enrolled federation on disk, with nothing running."""

    def __init__(self, folder, sites="abc", policy=None):
        self.output = Output(folder)
        self.home = self.output.coordinator
        self.store = StudyStore(self.home.path)
        self.port = free_port()
        self.address = f"{HOST}:{self.port}"
        self.policy = policy or Policy(allow_absent_sites=True)
        self.home.identity()
        Roster(name="test", address=self.address).save(roster_path(self.home))
        for name in sites:
            self.admit(name)

    def site(self, name):
        return self.output.site(name)

    def admit(self, name):
        site = self.site(name)
        key = join(site, name, self.home.identity().public_key, self.policy)
        write_atomic(site.authority, ensure_tls(self.home.tls, [HOST]).authority.read_bytes())
        self.set_member(name, Member(signing_key=key, node_key=ensure_node_key(site.node_key)))

    def set_member(self, name, member):
        roster = read_roster(self.home)
        changed = roster.model_copy(update={"sites": roster.sites | {name: member}})
        changed.save(roster_path(self.home))

    def launch(self, study=STUDY, layout=LAYOUT, approved=True, **options):
        weights = (layout, np.zeros(layout.size(), np.float32))
        request = submit(self.home, study, prepare=lambda study: weights, **options)
        if approved:
            self.approve(request, request.sites)
        return request

    def approve(self, request, sites):
        charter = Charter.load(self.home.study(request.charter).charter)
        for name in sites:
            approve(self.site(name), charter, DataSource(folder=self.output.path), "0" * 64)

    def approve_pictures(self, request, folders):
        """`folders` has each site's real data."""
        charter = Charter.load(self.home.study(request.charter).charter)
        for name, folder in folders.items():
            source = DataSource(folder=folder)
            data = read_study_data(self.site(name), source, charter.study, silent)
            approve(self.site(name), charter, source, data.digest())

    def view(self, request):
        return self.store.study(request.id)

    def ended(self, request):
        wait_for(lambda: self.view(request).phase.has_ended)
        return self.view(request)

    def presence(self, site):
        serving = self.store.serving()
        return serving and site in serving.sites and serving.sites[site].presence

    def audited(self, sites):
        """The coordinator's audit against the sites', once each of theirs has found no fault."""
        homes = [self.site(name).path for name in sites]
        for home in homes:
            assert audit(home).findings == ()
        result = audit(self.home.path, homes)
        assert result.findings == ()
        return result


class Served(Homes):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self._threads = ThreadPoolExecutor(16)
        self._running = {}

    def serve(self, reports=False):
        listener = Listener()
        listener.wants_reports = reports  # Each takes a second to draw.
        self._start("coordinator", lambda s: serve(self.home, s, status_port=0, listener=listener))
        wait_for(lambda: self.store.serving() or self._running["coordinator"][1].done())

    def start(self, sites, open_work=points, address=None):
        for name in sites:
            home = self.site(name)
            self._start(name, lambda s, h=home: run_site(h, address or self.address, open_work, s))

    def end(self, *names):
        for name in names:
            self._running[name][0].set()
        for name in names:
            self._running.pop(name)[1].result(PATIENCE)

    def close(self):
        self.end(*self._running)
        self._threads.shutdown()

    def _start(self, name, party):
        stop = threading.Event()
        self._running[name] = (stop, self._threads.submit(party, stop))

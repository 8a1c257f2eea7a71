"""Studies under random kills and link cuts, at every message of the protocol.

    python -m benchmarks robustness/faults [--seed N]

Three studies train a tiny network on images. Between them, every message of the coordinator's
meets each kind of fault once, a random moment after it is signed. A fourth has a quorum, a linear
model, and sites that stay away long enough to be left out. Every kill is SIGKILL.
"""

import argparse
import heapq
import logging
import random
import statistics
import subprocess
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack
from datetime import UTC, datetime
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks.support.parties import FORKS, Parties, site_main
from fedward_client.home import SiteHome
from fedward_client.policy import Policy
from fedward_client.runtime.executor import OpenWork
from fedward_client.runtime.status import Status
from fedward_client.runtime.study_work import StudyWork
from fedward_client.transport import supernode
from fedward_core.files import Bytes
from fedward_core.protocol.ledger import Ledger, read_ledger
from fedward_core.protocol.messages import Body
from fedward_core.study.release import read_release
from fedward_core.transport.packet import Packet
from fedward_server.home import CoordinatorHome
from fedward_server.service import serve
from fedward_server.studies import presence
from fedward_server.studies.store import StudyRequest
from fedward_server.studies.submit import submit
from fedward_strategies.audit.results import Status as Check
from fedward_strategies.audit.transcript import step_of
from tests.support import in_process
from tests.support.command import COMMAND
from tests.support.relay import Relay, relay
from tests.support.served import Homes, points, wait_for
from tests.support.small_study import STUDY, repeatable, write_pictures

COORDINATOR = "coordinator"
FAULTS = ("coordinator killed", "site killed", "link cut")
NETWORK_STUDY = repeatable(STUDY.model_copy(update={"rounds": 2}))
"""With fresh noise, no two studies would give the same model."""
QUORUM_STUDY = in_process.STUDY.model_copy(update={"rounds": 4})
PATIENCE = 600
AWAY_SECONDS = 3.0


def coordinator_main(home: CoordinatorHome, pipe: Connection, is_impatient: bool) -> None:
    """Tells the benchmark of each message that it signs, and waits for its word to go on."""
    logging.basicConfig(filename=home.path.with_suffix(".log"))
    if is_impatient:
        presence.SILENT_SECONDS = 1.0
    send = Ledger.send

    def announce(ledger: Ledger, body: Body, payload: Bytes = b"") -> Packet:
        packet = send(ledger, body, payload)
        pipe.send((body.kind, str(step_of(body) or "")))
        pipe.recv()
        return packet

    Ledger.send = announce
    serve(home, threading.Event())


def lively_site_main(home: SiteHome, address: str, open_work: OpenWork) -> None:
    supernode.HEARTBEAT_SECONDS = 0.2
    site_main(home, address, open_work)


class Run:
    """One study. With no `turn`, nothing disturbs it."""

    def __init__(
        self, homes: Homes, request: StudyRequest, chance: random.Random, turn: int | None
    ) -> None:
        self.homes, self.request, self.chance, self.turn = homes, request, chance, turn
        self.has_quorum = request.quorum < len(request.sites)
        self.faults: list[tuple[str, str]] = []
        self._seen: set[tuple[str, str]] = set()
        self._returns: list[tuple[float, str]] = []
        self._parties = Parties()
        self._relays: dict[str, Relay] = {}

    def to_the_end(self) -> None:
        with ExitStack() as stack:
            for name in self.request.sites:
                self._relays[name] = stack.enter_context(relay(self.homes.port))
            stack.enter_context(self._parties)
            for name in (COORDINATOR, *self.request.sites):
                self._start(name)
            deadline = time.monotonic() + PATIENCE
            while not self._has_ended():
                if time.monotonic() > deadline:
                    raise RuntimeError(f"stuck: {self.homes.view(self.request).summary}")
                if self._returns and self._returns[0][0] < time.monotonic():
                    self._start(heapq.heappop(self._returns)[1])
                if self._pipe.poll(0.05):
                    moment = self._pipe.recv()
                    if self.has_quorum and moment == ("reveal", "train-0002"):
                        self._lose_a_seed(moment)
                    self._pipe.send("go on")
                    self._strike(moment)
            if any(each.cuts for each in self._relays.values()):
                raise RuntimeError("a cut never took place")

    def _has_ended(self) -> bool:
        view = self.homes.view(self.request)
        if view.phase == "failed":
            raise RuntimeError(view.summary)
        return view.phase.has_ended and not view.status.undelivered

    def _start(self, name: str) -> None:
        if name == COORDINATOR:
            self._pipe, theirs = FORKS.Pipe()
            self._parties.start(name, coordinator_main, self.homes.home, theirs, self.has_quorum)
        else:
            main, work = (lively_site_main, points) if self.has_quorum else (site_main, StudyWork)
            self._parties.start(name, main, self.homes.site(name), self._relays[name].address, work)

    def _strike(self, moment: tuple[str, str]) -> None:
        if self.turn is None or moment in self._seen:
            return
        self._seen.add(moment)
        kind = moment[0]
        fault = FAULTS[(len(self._seen) + self.turn) % len(FAULTS)]
        if self.has_quorum:
            fault = self.chance.choices(FAULTS, [1, 3, 1])[0]
        is_long = kind in ("compute", "close") and not self.has_quorum
        time.sleep(self.chance.uniform(0, 0.3 if is_long else 0.01))
        site = self.chance.choice(self._present())
        if fault == "link cut":
            self._relays[site].cuts += [0] * self.chance.randint(1, 4)
        elif fault == "coordinator killed":
            self._parties.kill(COORDINATOR)
            self._start(COORDINATOR)
        else:
            self._kill(site, AWAY_SECONDS if self.has_quorum else 0)
        self.faults.append((fault, kind))

    def _lose_a_seed(self, moment: tuple[str, str]) -> None:
        """Chance alone seldom hits the instant that makes a round be abandoned."""
        if moment not in self._seen:
            self._seen.add(moment)
            *_, decision = read_ledger(self.homes.home.ledger)
            self._kill(next(s for s in self._present() if s in decision.body.uploads), 10)
            self.faults.append(("site killed", "reveal"))

    def _kill(self, site: str, seconds_away: float) -> None:
        self._parties.kill(site)
        heapq.heappush(self._returns, (time.monotonic() + seconds_away, site))

    def _present(self) -> list[str]:
        away = {name for _, name in self._returns}
        return [name for name in self.request.sites if name not in away]

    def verified_model(self) -> str:
        """Raises unless every ledger is intact and all seven checks of the audit pass."""
        result = self.homes.audited(self.request.sites)
        if len(result.checks(Check.PASSED)) != 7:
            raise RuntimeError(result.headline)
        manifest = read_release(self.homes.home.study(self.request.charter).release).manifest
        if any(
            self.homes.site(name).study(self.request.charter).manifest() != manifest
            for name in self.request.sites
        ):
            raise RuntimeError("a site has another release")
        return f"{manifest.weights[:16]}/{manifest.calibration.digest()[:16]}"


def seconds_to_be_back(homes: Homes, restarts: int = 3) -> list[float]:
    """From starting `fedward site run` afresh, imports and all, to its first contact."""
    site, seconds = homes.site("a"), []
    member = site.member().model_copy(update={"address": homes.address})
    member.save(site.membership)
    with Parties() as parties:
        parties.start(COORDINATOR, serve_main, homes.home)
        for _ in range(restarts):
            began = datetime.now(UTC)

            def contact(began: datetime = began) -> datetime | None:
                latest = Status.load(site.status).last_contact
                return latest if latest and latest > began else None

            command = [*COMMAND, "site", "run", "--home", site.path]
            with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
                try:
                    seconds.append((wait_for(contact) - began).total_seconds())
                finally:
                    process.kill()
    return seconds


def serve_main(home: CoordinatorHome) -> None:
    serve(home, threading.Event())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    chance = random.Random(parser.parse_args().seed)
    faults, models = Counter[tuple[str, str]](), set()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        folders = {name: write_pictures(root / name, seed, 40) for seed, name in enumerate("abc")}
        for turn in (None, *range(len(FAULTS))):
            homes = Homes(root / f"study-{turn}", policy=Policy(allow_repeatable_noise=True))
            request = submit(homes.home, NETWORK_STUDY)
            homes.approve_pictures(request, folders)
            run, began = Run(homes, request, chance, turn), time.monotonic()
            run.to_the_end()
            models.add(model := run.verified_model())
            faults.update(run.faults)
            took = time.monotonic() - began
            print(
                f"{len(run.faults):2} faults, {took:.0f} s: audit passed, model {model}", flush=True
            )
        back = seconds_to_be_back(homes)

        homes = Homes(root / "quorum", "abcd")
        run = Run(homes, homes.launch(QUORUM_STUDY, quorum=3, grace_seconds=0.2), chance, 0)
        run.to_the_end()
        run.verified_model()
        faults.update(run.faults)
        view = homes.view(run.request)
        print(
            f"{len(run.faults):2} faults, quorum 3 of 4: audit passed, {view.phase}.",
            *view.shortfalls,
        )
    for fault in FAULTS:
        kinds = {kind: count for (each, kind), count in faults.items() if each == fault}
        print(f"{fault}: {sum(kinds.values())}, at {kinds}")
    print(f"{faults.total()} faults in all. Models without a quorum: {len(models)} (must be 1).")
    print(f"A restarted site is back in {statistics.median(back):.1f} s (median of {back}).")
    raise SystemExit(len(models) != 1 or faults.total() < 50)

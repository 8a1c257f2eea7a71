"""The coordinator's state as Prometheus gauges. They name sites and studies, and no patient."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from fedward_core.errors import FedwardError
from fedward_server.federation.certificates import TlsFiles, end_of
from fedward_server.home import CoordinatorHome
from fedward_server.status.snapshot import Snapshot
from fedward_server.studies.store import Phase, Presence, StudyView

GAUGES = {
    "coordinator_up": "1 if the coordinator has written its status in the last 10 seconds.",
    "coordinator_warnings": "Warnings that the status page shows.",
    "coordinator_damaged_files": "Files of the study store that cannot be read.",
    "certificate_expiry_timestamp_seconds": "When a certificate stops being valid.",
    "member_state": "1 for the state that a site is in.",
    "member_last_contact_timestamp_seconds": "When a site was last heard from. 0: not yet.",
    "member_drift": "1 if the latest verdict that a site has shared is drift.",
    "study_phase": "1 for the phase that a study is in.",
    "study_running": "1 while a study is under way, or waits for a site in the middle.",
    "study_failed": "1 if a study has stopped on a fault.",
    "study_rounds_done": "Rounds of training that a study has finished.",
    "study_last_progress_timestamp_seconds": "A study's latest sum, or else its start or launch.",
}

_Sample = tuple[str, dict[str, str], float]


def metrics(snapshot: Snapshot, home: Path) -> bytes:
    """In Prometheus's text format."""
    registry, gauges = CollectorRegistry(), {}
    for name, labels, value in _samples(snapshot, CoordinatorHome(home)):
        if name not in gauges:
            gauges[name] = Gauge(name, GAUGES[name], labels, "fedward", registry=registry)
        (gauges[name].labels(**labels) if labels else gauges[name]).set(value)
    return generate_latest(registry)


def _samples(snapshot: Snapshot, home: CoordinatorHome) -> Iterator[_Sample]:
    server, tls = snapshot.server, TlsFiles.within(home.tls)
    yield "coordinator_up", {}, not snapshot.is_stale
    yield "coordinator_warnings", {}, len(server.warnings) if server else 0
    yield "coordinator_damaged_files", {}, len(snapshot.damaged)
    for name, path in {"server": tls.certificate, "authority": tls.authority}.items():
        with suppress(FedwardError):  # The coordinator warns of one that it cannot read.
            end = end_of(path).timestamp()
            yield "certificate_expiry_timestamp_seconds", {"certificate": name}, end
    for site, view in server.sites.items() if server else ():
        yield "member_state", {"site": site, "state": view.presence}, 1
        if view.presence != Presence.REVOKED:
            contact, shared = view.last_contact, snapshot.verdicts.get(site)
            heard = contact.timestamp() if contact else 0
            yield "member_last_contact_timestamp_seconds", {"site": site}, heard
            yield "member_drift", {"site": site}, bool(shared and shared.verdict == "drift")
    for study in snapshot.studies:
        labels, phase = {"study": study.request.name, "id": study.request.id}, study.phase
        yield "study_phase", labels | {"phase": phase}, 1
        yield "study_running", labels, phase in (Phase.RUNNING, Phase.WAITING, Phase.DELIVERING)
        yield "study_failed", labels, phase == Phase.FAILED
        yield "study_rounds_done", labels, study.rounds_done
        yield "study_last_progress_timestamp_seconds", labels, _last_progress(study, home)


def _last_progress(study: StudyView, home: CoordinatorHome) -> float:
    times = [(study.status.started or study.request.launched).timestamp()]
    # Each sum adds a folder there. The status file is no guide: it also changes while waiting.
    with suppress(OSError):
        times.append((home.study(study.request.charter).path / "steps").stat().st_mtime)
    return max(times)

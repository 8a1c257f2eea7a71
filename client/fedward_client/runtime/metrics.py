"""A site's metrics, as a text file for Prometheus's node exporter, since a site opens no port."""

import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from cryptography import x509
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    disable_created_metrics,
    generate_latest,
)

from fedward_client.home import SiteHome, StudyFolder
from fedward_client.inference.releases import monitored_studies
from fedward_client.runtime.overview import ApprovalState, ill_health, read_status, studies_of
from fedward_core.files import write_atomic
from fedward_core.protocol.heartbeat import Activity

EVERY_SECONDS = 30.0
SITE_FILE = "fedward-site.prom"


@dataclass(frozen=True)
class Sample:
    """One value of a metric. A name that ends in `_total` is a counter's, any other a gauge's."""

    name: str
    help: str
    value: float
    labels: Mapping[str, str] = field(default_factory=dict)


def write(path: Path, prefix: str, labels: Mapping[str, str], samples: Iterable[Sample]) -> None:
    """Others may read the file, so no sample may tell of a patient."""
    disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = CollectorRegistry()
    made: dict[str, Counter | Gauge] = {}
    written = Sample("written_timestamp_seconds", "When this file was written.", time.time())
    for sample in (written, *samples):
        own = {**labels, **sample.labels}
        if sample.name not in made:
            kind = Counter if sample.name.endswith("_total") else Gauge
            made[sample.name] = kind(sample.name, sample.help, own, prefix, registry=registry)
        made[sample.name].labels(**own).inc(sample.value)
    write_atomic(path, generate_latest(registry))
    path.chmod(0o644)


def write_for_site(home: SiteHome, folder: Path, activity: Activity) -> None:
    labels = {"site": home.member().name}
    write(folder / SITE_FILE, "fedward_local", labels, _site_samples(home, activity))


def certificate_expiry(name: str, end: datetime) -> Sample:
    about = "When a certificate ends."
    return Sample(
        "certificate_expiry_timestamp_seconds", about, end.timestamp(), {"certificate": name}
    )


def drift(study: StudyFolder, name: str) -> Iterator[Sample]:
    if check := study.last_drift_check():
        labels = {"study": name, "id": study.path.name}
        yield Sample("drift", "1 if the last drift check calls for action.", check.is_alarm, labels)
        about = "When the last drift check was made."
        yield Sample("drift_check_timestamp_seconds", about, check.time.timestamp(), labels)


def _site_samples(home: SiteHome, activity: Activity) -> Iterator[Sample]:
    status = read_status(home)
    contact = status.last_contact.timestamp() if status.last_contact else 0
    yield Sample("healthy", "1 if `fedward site health` passes.", ill_health(status) is None)
    yield Sample("last_contact_timestamp_seconds", "With the coordinator.", contact)
    yield Sample("fault", "1 if `fedward site status` shows a fault.", status.fault is not None)
    yield Sample("disk_free_bytes", "On the home's disk.", shutil.disk_usage(home.path).free)
    for each in Activity:
        yield Sample("activity", "1 for the present one.", each == activity, {"activity": each})
    states = [each.state for each in studies_of(home)]
    for state in ApprovalState:
        yield Sample(
            "studies", "How many are in each state.", states.count(state), {"state": state}
        )
    if home.authority.exists():
        authority = x509.load_pem_x509_certificate(home.authority.read_bytes())
        yield certificate_expiry("authority", authority.not_valid_after_utc)
    for study in monitored_studies(home):
        yield from drift(study.folder, study.name)

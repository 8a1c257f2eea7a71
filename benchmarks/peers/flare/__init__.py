"""NVIDIA FLARE as a provisioned deployment on loopback, running its FedAvg recipe with no training.

It keeps every default, mutual TLS among them, but for its ports and where it stores jobs.
"""

import json
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.support.timeline import Timeline
from tests.support.processes import Processes, peer_environment
from tests.support.served import free_port

SERVER = "localhost"  # With a loopback name, FLARE listens on loopback alone.
ADMIN = "admin@example.org"
BUILDERS = (
    "workspace.WorkspaceBuilder",
    "static_file.StaticFileBuilder",
    "cert.CertBuilder",
    "signature.SignatureBuilder",
)


def run(programs: Path, sites: int, rounds: int) -> Timeline:
    """Launch a job once every site is connected. Raises unless its rounds average."""
    names = [f"site-{number}" for number in range(1, sites + 1)]
    environment = peer_environment(programs)
    with tempfile.TemporaryDirectory() as scratch, Processes(Path(scratch), environment) as running:
        folder = Path(scratch)
        kits = _provision(folder, names, environment)
        running.start(SERVER, [kits / SERVER / "startup" / "sub_start.sh", "--once"])
        running.wait_for(lambda: len(running.listeners(SERVER)) > 1)
        for name in names:
            running.start(name, [kits / name / "startup" / "sub_start.sh", "--once"])
        log = folder / f"{SERVER}.log"
        running.wait_for(lambda: f"Total clients: {sites}" in log.read_text())
        launched = time.time()
        job = ["python", "job.py", kits / ADMIN, ADMIN, sites, rounds, folder]
        running.start("job", job, cwd=Path(__file__).parent)
        notes = [folder / f"{name}.json" for name in names]
        running.wait_for(lambda: all(map(Path.exists, notes)) or "ERROR" in log.read_text())
        if not all(map(Path.exists, notes)):
            raise running.failure("The job failed.")
        moments = zip(*(json.loads(note.read_text()) for note in notes), strict=True)
        submitted = float((folder / "submitted").read_text())
        return Timeline(launched, submitted, list(map(max, moments)), running.peak_mb(SERVER))


def _provision(folder: Path, names: list[str], environment: dict[str, str]) -> Path:
    """The folder of every party's startup kit."""
    parties = [
        {"name": SERVER, "type": "server", "fed_learn_port": free_port()},
        {"name": ADMIN, "type": "admin", "role": "project_admin"},
        *({"name": name, "type": "client"} for name in names),
    ]
    project = {
        "api_version": 3,
        "name": "peer",
        "participants": [party | {"org": "example"} for party in parties],
        "builders": [{"path": f"nvflare.lighter.impl.{name}"} for name in BUILDERS],
    }
    project["builders"][1]["args"] = {"config_folder": "config"}
    (folder / "project.yml").write_text(json.dumps(project))
    command = ["nvflare", "provision", "-p", "project.yml", "-w", "kits"]
    subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)
    kits = folder / "kits" / "peer" / "prod_00"
    for name in (SERVER, *names):
        local = kits / name / "local"
        resources = (local / "resources.json.default").read_text()
        (local / "resources.json").write_text(resources.replace("/tmp/nvflare", str(folder)))
        # Left to find a port for its job processes, it would try each on every interface.
        internal = {"scheme": "tcp", "resources": {"host": SERVER, "port": free_port()}}
        (local / "comm_config.json").write_text(json.dumps({"internal": internal}))
    return kits

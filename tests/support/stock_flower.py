"""A stock Flower deployment on loopback, with TLS and node keys, run as Flower's docs describe."""

import json
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import serialization

from fedward_client.transport.supernode import ensure_node_key
from fedward_server.federation.certificates import ensure_tls
from tests.support.processes import Processes, peer_environment
from tests.support.served import HOST, free_port

START_SECONDS = 120

_CONNECTION = """
[superlink]
default = "stock"

[superlink.stock]
address = "{address}"
root-certificates = {authority}
"""

_BUNDLE = """
[project]
name = "stock"
version = "1.0.0"

[tool.flwr.app]
publisher = "fedward"

[tool.flwr.app.components]
serverapp = "apps:server"
clientapp = "apps:client"

[tool.flwr.app.config]
{config}
"""


class StockFlower:
    """One `flower-superlink`, and the `flower-supernode`s that are added to it."""

    def __init__(self, folder: Path, running: Processes, environment: Mapping[str, str]) -> None:
        self._folder = folder
        self._running = running
        self._environment = environment
        self.tls = ensure_tls(folder / "tls", [HOST])
        self.port = port = free_port()
        self.address = f"{HOST}:{port}"
        authority = json.dumps(str(self.tls.authority))
        (folder / "config.toml").write_text(
            _CONNECTION.format(address=self.address, authority=authority)
        )
        running.start(
            "superlink",
            [
                "flower-superlink",
                f"--host={HOST}",
                f"--port={port}",
                f"--ssl-ca-certfile={self.tls.authority}",
                f"--ssl-certfile={self.tls.certificate}",
                f"--ssl-keyfile={self.tls.key}",
                "--enable-supernode-auth",
                "--disable-runtime-dependency-installation",
            ],
        )
        running.wait_for(lambda: _listening(port), START_SECONDS)

    def register(self, key: Path) -> int:
        """Create a node key at `key`, admit it, and return its node id."""
        public = serialization.load_pem_public_key(ensure_node_key(key).encode())
        path = key.with_suffix(".pub")
        path.write_bytes(
            public.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
        )
        printed = self._flwr(["supernode", "register", str(path), "--format=json"], START_SECONDS)
        return int(json.loads(printed)["node-id"])

    def add_supernode(self, name: str, node_config: str, address: str | None = None) -> int:
        """Start a SuperNode, and return its node id. `address` is a relay's."""
        key = self._folder / f"{name}.key"
        node_id = self.register(key)
        self._running.start(
            name,
            [
                "flower-supernode",
                f"--superlink={address or self.address}",
                f"--root-certificates={self.tls.authority}",
                f"--auth-supernode-private-key={key}",
                f"--host={HOST}",
                f"--port={free_port()}",
                f"--node-config={node_config}",
            ],
        )
        return node_id

    def run(self, apps: Path, config: Mapping[str, str | int], timeout: float) -> Any:
        """Run the `server` and `client` of the module `apps` as a bundle.

        Returns the JSON that the server writes to the path in its run config's "result".
        """
        bundle, result = self._folder / "bundle", self._folder / "result.json"
        bundle.mkdir()
        shutil.copy(apps, bundle / "apps.py")
        settings = {**config, "result": str(result)}
        lines = "\n".join(f"{key} = {json.dumps(value)}" for key, value in settings.items())
        (bundle / "pyproject.toml").write_text(_BUNDLE.format(config=lines))
        printed = self._flwr(["run", str(bundle), "--stream"], timeout)
        if not result.exists():
            raise self._running.failure(f"The run ended without a result.\n{printed}")
        return json.loads(result.read_text())

    def _flwr(self, arguments: Sequence[str], timeout: float) -> str:
        try:
            return subprocess.run(
                ["flwr", *arguments],
                env=self._environment,
                capture_output=True,
                text=True,
                timeout=timeout,
                check=True,
            ).stdout
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
            raise self._running.failure(f"{error}\n{error.stdout!s}\n{error.stderr!s}") from error


@contextmanager
def stock_flower(folder: Path, programs: Path | None = None) -> Iterator[StockFlower]:
    """A deployment that keeps its files in `folder` and leaves no process behind.

    `programs` is the peers' environment. Without it, this one's Flower runs, and can import ours.
    """
    environment = peer_environment(programs or Path(sys.executable).parent)
    environment["FLWR_HOME"] = str(folder)
    if programs is None:
        roots = [str(Path(__file__).parents[2]), environment.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, roots))
    with Processes(folder, environment) as running:
        yield StockFlower(folder, running, environment)


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0

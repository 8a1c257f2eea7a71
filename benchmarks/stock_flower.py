"""A stock Flower deployment on loopback, with TLS and node keys, run as Flower's docs describe."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import serialization

from fedward_client.fleet import ensure_node_key
from fedward_server.certificates import ensure_tls

HOST = "127.0.0.1"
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

    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self._folder = folder
        self._cleanup = cleanup
        self.tls = ensure_tls(folder / "tls", [HOST])
        port = _free_port()
        self.address = f"{HOST}:{port}"
        # Importing fedward has already turned Flower's telemetry and installs off in os.environ.
        self._environment = os.environ | {
            "FLWR_HOME": str(folder),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "no_proxy": HOST,
        }
        authority = json.dumps(str(self.tls.authority))
        (folder / "config.toml").write_text(
            _CONNECTION.format(address=self.address, authority=authority)
        )
        superlink = self._start(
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
        deadline = time.monotonic() + START_SECONDS
        while not _listening(port):
            if superlink.poll() is not None or time.monotonic() > deadline:
                raise self._failure("The SuperLink did not start.")
            time.sleep(0.1)

    def register(self, key: Path) -> int:
        """Create a node key at `key`, admit it, and return its node id."""
        public = serialization.load_pem_public_key(ensure_node_key(key).encode())
        path = key.with_suffix(".pub")
        path.write_bytes(
            public.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
        )
        printed = self._flwr(["supernode", "register", str(path), "--format=json"], START_SECONDS)
        return int(json.loads(printed)["node-id"])

    def add_supernode(self, name: str, node_config: str) -> int:
        """Start a SuperNode, and return its node id."""
        key = self._folder / f"{name}.key"
        node_id = self.register(key)
        self._start(
            name,
            [
                "flower-supernode",
                f"--superlink={self.address}",
                f"--root-certificates={self.tls.authority}",
                f"--auth-supernode-private-key={key}",
                f"--host={HOST}",
                f"--port={_free_port()}",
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
            raise self._failure(f"The run ended without a result.\n{printed}")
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
            raise self._failure(f"{error}\n{error.stdout!s}\n{error.stderr!s}") from error

    def _start(self, name: str, command: Sequence[str]) -> subprocess.Popen[bytes]:
        with (self._folder / f"{name}.log").open("wb") as log:
            process = subprocess.Popen(
                command, env=self._environment, stdout=log, stderr=log, start_new_session=True
            )
        self._cleanup.callback(_kill_with_children, process)
        return process

    def _failure(self, summary: str) -> RuntimeError:
        logs = (f"{log.name}:\n{log.read_text()[-2000:]}" for log in self._folder.glob("*.log"))
        return RuntimeError("\n\n".join([summary, *logs]))


@contextmanager
def stock_flower(folder: Path) -> Iterator[StockFlower]:
    """A deployment that keeps its files in `folder` and leaves no process behind."""
    with ExitStack() as cleanup:
        yield StockFlower(folder, cleanup)


def _kill_with_children(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0

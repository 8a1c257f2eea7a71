"""The coordinator's link and one process a site, on loopback, for as long as a block runs."""

import os
import subprocess
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

from fedward.simulation.output import Output
from fedward_client.home import SiteHome
from fedward_client.transport.supernode import ensure_node_key
from fedward_core.errors import FedwardError
from fedward_core.files import write_atomic
from fedward_core.process import usable_cores
from fedward_server.federation.certificates import ensure_tls
from fedward_server.protocol.session import Exchange
from fedward_server.transport.server_app import server_app
from fedward_server.transport.superlink import open_link

LOOPBACK = "127.0.0.1"
SITE_MODULE = "fedward.simulation.site_process"

T = TypeVar("T")


def run_federation(output: Output, sites: Collection[str], main: Callable[[Exchange], T]) -> T:
    """Call `main` with a way to reach the sites. However it ends, no process is left."""
    homes = {name: output.site(name) for name in sites}
    tls = ensure_tls(output.coordinator.tls, [LOOPBACK])
    for home in homes.values():
        write_atomic(home.authority, tls.authority.read_bytes())
    node_keys = {name: ensure_node_key(home.node_key) for name, home in homes.items()}
    results = []
    with ExitStack() as stack:
        link = stack.enter_context(open_link(LOOPBACK, 0, tls, node_keys))
        command = [SITE_MODULE, f"{LOOPBACK}:{link.port}"]
        processes = {
            name: stack.enter_context(_site_process(command, home, threads_each(len(homes))))
            for name, home in homes.items()
        }

        def watch() -> None:
            for name, process in processes.items():
                if process.poll() is not None:
                    raise FedwardError(
                        f"The process of the site {name} ended with status {process.returncode}.",
                        f"Read {log_of(homes[name])}, then run the same command to resume.",
                    )

        app = server_app(lambda channel: results.append(main(channel.exchange)), link.nodes, watch)
        link.run(app)
    return results[0]


def log_of(home: SiteHome) -> Path:
    return home.path / "site.log"


def threads_each(sites: int) -> int:
    """More threads than cores would spend their time waiting for each other."""
    return max(1, usable_cores() // sites)


@contextmanager
def _site_process(
    command: list[str], home: SiteHome, threads: int
) -> Iterator[subprocess.Popen[bytes]]:
    limits = dict.fromkeys(
        ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads)
    )
    with (
        log_of(home).open("ab") as log,
        subprocess.Popen(
            # -P keeps files in the user's working directory from shadowing installed modules.
            [sys.executable, "-P", "-m", *command, home.path.resolve()],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=os.environ | limits,
            # Ctrl-C then reaches this process alone, which ends the sites in good order.
            start_new_session=True,
        ) as process,
    ):
        try:
            yield process
        finally:
            # A site's state is durable at every instant, so there is nothing to wait for.
            process.kill()

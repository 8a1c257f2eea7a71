"""`fedward serve`"""

from typing import Annotated

import typer

from fedward.cli.console import Verbose, start_log, stop_on_signals
from fedward.cli.federation import Home

STATUS_PORT = 8380
_LISTEN = "HOST or HOST:PORT to listen on. Default: every interface, on the federation's port."
_STATUS = "The status page's port, on loopback only. 0 turns the page off."


def serve(
    home: Home,
    listen: Annotated[str | None, typer.Option(help=_LISTEN)] = None,
    status_port: Annotated[int, typer.Option(help=_STATUS, min=0, max=65535)] = STATUS_PORT,
    verbose: Verbose = False,
) -> None:
    """Run the coordinator's server until it is stopped."""
    stop = stop_on_signals()

    from fedward_server import service
    from fedward_server.home import CoordinatorHome

    start_log("fedward_server")
    service.serve(CoordinatorHome(home), stop, *_host_and_port(listen), status_port or None)


def _host_and_port(listen: str | None) -> tuple[str | None, int | None]:
    from fedward_core.protocol.enrolment import host_and_port

    if listen is None:
        return None, None
    if ":" in listen.rpartition("]")[2]:
        return host_and_port(listen)
    return listen.strip("[]"), None

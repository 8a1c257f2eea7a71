"""What the site's commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from fedward_client.home import SiteHome

# Without `readable=False`, Typer would refuse a closed folder itself, and name no remedy.
Home = Annotated[
    Path, typer.Option(envvar="FEDWARD_HOME", readable=False, help="The site's home folder.")
]
MetricsFolder = Annotated[
    Path | None,
    typer.Option(
        envvar="FEDWARD_METRICS_DIR",
        help="The folder for Prometheus metrics. Default: HOME/metrics.",
    ),
]


def joined(path: Path) -> "SiteHome":
    from fedward_client.home import SiteHome

    home = SiteHome(path)
    home.member()
    return home

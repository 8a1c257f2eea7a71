"""What a simulation writes, and where."""

from dataclasses import dataclass
from pathlib import Path

from fedward_client.home import SiteHome
from fedward_server.home import CoordinatorHome
from fedward_server.report.files import PAPER_FOLDER


@dataclass(frozen=True)
class Output:
    """The folder that a simulation writes: its homes, release, report and summary."""

    path: Path

    @property
    def coordinator(self) -> CoordinatorHome:
        return CoordinatorHome(self.path / "coordinator")

    @property
    def coordinator_log(self) -> Path:
        return self.path / "coordinator.log"

    def site(self, name: str) -> SiteHome:
        return SiteHome(self.path / "sites" / name)

    def without(self, site: str) -> "Output":
        """The simulation that leaves `site` out."""
        return Output(self.path / "left-out" / site)

    @property
    def pooled(self) -> Path:
        return self.path / "pooled.json"

    @property
    def release(self) -> Path:
        return self.path / "release"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def paper(self) -> Path:
        return self.path / PAPER_FOLDER

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

"""The live view of a simulation: the study's step, and what each site is doing."""

import time
from collections.abc import Mapping

from rich.console import RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from fedward.cli.console import err
from fedward_client.home import SiteHome
from fedward_client.runtime.status import Status
from fedward_core.protocol.messages import Request
from fedward_core.study.config import Study
from fedward_strategies.driver import StudyState


class LiveView(Live):
    """Bars on a terminal. Each step also gets a plain line, which is all that a log file gets."""

    def __init__(self, study: Study) -> None:
        self._rounds = study.rounds
        self._homes: Mapping[str, SiteHome] = {}
        self._began = time.monotonic()
        self._overall = Status(activity="Starting")
        self._sites_running = False
        super().__init__(console=err, transient=True, refresh_per_second=2)

    def progress(self, activity: str, done: int, total: int) -> None:
        if activity != self._overall.activity and not err.is_terminal:
            self._log(activity)
        self._overall = Status(activity=activity, done=done, total=total)
        self._sites_running = False

    def follow(self, homes: Mapping[str, SiteHome]) -> None:
        self._homes = homes

    def step(self, title: str, request: Request, state: StudyState) -> None:
        stage = request.step.stage
        title += f", step {request.step.round}" if request.step.round > 1 else ""
        if stage == "train":
            title = f"Round {request.step.round} of {self._rounds}"
        trained = len(state.training_losses)
        self._overall = Status(activity=title, done=trained, total=self._rounds)
        self._sites_running = True
        if trained and stage in ("train", "scale") and state.training_losses[-1] is not None:
            title += f" (training loss so far {state.training_losses[-1]:.3f})"
        self._log(title)

    def get_renderable(self) -> RenderableType:
        rows = {self._clock(): self._overall}
        if self._sites_running:
            rows |= {name: Status.load(home.status) for name, home in self._homes.items()}
        table = Table.grid(padding=(0, 2))
        for label, status in rows.items():
            bar = ProgressBar(total=status.total or 1, completed=status.done, width=24)
            table.add_row(label, bar, status.activity)
        return table

    def _log(self, text: str) -> None:
        err.print(f"{self._clock()}  {text}")

    def _clock(self) -> str:
        return "{}:{:02}".format(*divmod(round(time.monotonic() - self._began), 60))

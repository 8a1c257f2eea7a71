"""A simulation at the terminal: what each site is doing, and at the end each site's figures."""

import math
import time
from collections.abc import Callable, Mapping

from rich.console import RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from fedward.cli.console import err, out
from fedward.cli.study.figures import number, print_unfit, share
from fedward.simulation.summary import SiteSummary, Summary
from fedward_client.home import SiteHome
from fedward_client.runtime.status import Status
from fedward_core.protocol.messages import Request
from fedward_strategies.driver import StudyState
from fedward_strategies.tasks.scored import estimate_in
from fedward_strategies.tasks.wording import Wording

MAX_LOGGED_ROUNDS = 5
MAX_SILENT_SECONDS = 10.0
"""Rounds that are slower than this each get a line, however many there are."""


class LiveView(Live):
    """Bars on a terminal. A log gets only the lines: one for each stage, and for some rounds."""

    def __init__(self) -> None:
        self._rounds = 0
        self._homes: Mapping[str, SiteHome] = {}
        self._began = self._logged_at = time.monotonic()
        self._overall = Status(activity="Starting")
        self._sites_running = False
        super().__init__(console=err, transient=True, refresh_per_second=2)

    def progress(self, activity: str, done: int, total: int) -> None:
        if activity != self._overall.activity and not err.is_terminal:
            self._log(activity)
        self._overall = Status(activity=activity, done=done, total=total)
        self._sites_running = False

    def follow(self, homes: Mapping[str, SiteHome], rounds: int) -> None:
        self._homes, self._rounds = homes, rounds

    def step(self, title: str, request: Request, state: StudyState) -> None:
        stage, step = request.step.stage, request.step.round
        trained, is_due = len(state.training_losses), step == 1
        if stage == "train":
            title = f"Round {step} of {self._rounds}"
            is_due |= step % math.ceil(self._rounds / MAX_LOGGED_ROUNDS) == 0
            is_due |= time.monotonic() - self._logged_at > MAX_SILENT_SECONDS
            if trained and state.training_losses[-1] is not None:
                title += f" (training loss so far {state.training_losses[-1]:.3f})"
        elif step > 1:
            title += f", step {step}"
        self._overall = Status(activity=title, done=trained, total=self._rounds)
        self._sites_running = True
        if is_due:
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
        self._logged_at = time.monotonic()
        err.print(f"{self._clock()}  {text}")

    def _clock(self) -> str:
        return "{}:{:02}".format(*divmod(round(time.monotonic() - self._began), 60))


def print_site_figures(summary: Summary, words: Wording | None = None) -> None:
    """A personalised model can hide a ruined shared one, so the shared AUC always comes first."""
    sites = list(summary.sites.values())
    out.print()
    for name, site in summary.sites.items():
        own = [reason for reason in site.unfit_reasons if reason not in summary.unfit_reasons]
        print_unfit(own, f"At {name}, the model")
    table = Table("On each site's test patients", *summary.sites, box=None, pad_edge=False)

    is_personalised = any(site.gain.blend or site.gain.own_layers for site in sites)

    def add(
        label: str,
        value: Callable[[SiteSummary], float | None],
        wording: Callable[[float | None], str] = number,
    ) -> None:
        """An indented row is left out where no site has its figure."""
        values = [value(site) for site in sites]
        if not label.startswith(" ") or any(each is not None for each in values):
            cells = (
                wording(each) if site.has_labels else "no labels"
                for site, each in zip(sites, values, strict=True)
            )
            table.add_row(Text(label), *cells, style="dim" if label.startswith(" ") else None)

    def add_class(index: int, name: str) -> None:
        add(f"AUC, {name}, shared model", lambda site: site.gain.classes[index].shared)
        add("  personalised", lambda site: site.auc[name] if is_personalised else None)
        add("  alone", lambda site: site.gain.classes[index].alone)
        add("  pooled", lambda site: site.pooled_auc[name] if site.pooled_auc else None)
        add("  left out", lambda site: site.left_out.auc[name] if site.left_out else None)

    table.add_row("Patients", *(str(site.test_patients) for site in sites))
    if has_question := any(site.decision for site in sites):
        add(
            "Disease not ruled out", lambda s: s.decision.sensitivity if s.decision else None, share
        )
        add("Negatives cleared", lambda s: s.decision.cleared if s.decision else None, share)
        add("Undecided", lambda s: s.decision.undecided if s.decision else None, share)
    for index, name in enumerate(sites[0].auc):
        add_class(index, name)
    if words:
        _add_figures(table, sites, words)
    elif not has_question:
        add(f"Coverage (target {summary.confidence * 100:g}%)", lambda site: site.coverage, share)
        add("Mean set size", lambda site: site.set_size)
        add("Referred", lambda site: site.referral_rate, share)
    out.print(table)


def _add_figures(table: Table, sites: list[SiteSummary], words: Wording) -> None:
    """Of segmentation and regression. The main figure comes with its comparisons."""
    everyone = {(f.measure, f.of): f for site in sites for f in site.figures}
    for figure in words.shown(list(everyone.values())):
        rows = {words.title(figure): [site.figures for site in sites]}
        if figure.measure in (words.main, "auc"):
            rows["  alone"] = [site.gain.alone for site in sites]
            rows["  pooled"] = [site.pooled for site in sites]
            rows["  left out"] = [site.left_out.figures if site.left_out else () for site in sites]
        for label, by_site in rows.items():
            if any(found := [estimate_in(each, figure.measure, figure.of) for each in by_site]):
                texts = (words.measures[figure.measure].exact(e) if e else "too few" for e in found)
                cells = (text.partition(" (")[0] for text in texts)
                table.add_row(Text(label), *cells, style="dim" if label.startswith(" ") else None)

"""A whole simulation, from the study and the sites' data to the report."""

from collections.abc import Mapping
from typing import Protocol

from fedward.simulation.federation import log_of, run_federation
from fedward.simulation.layout import Output
from fedward.simulation.prepare import prepare
from fedward.simulation.report import write_report
from fedward.simulation.summary import Summary, summarise
from fedward_client.home import DataSource
from fedward_client.site_results import SiteResults
from fedward_client.status import Status
from fedward_core.errors import FedwardError
from fedward_core.messages import Request
from fedward_core.study import Study
from fedward_server.conversation import SiteRefused
from fedward_server.study_run import run_study
from fedward_strategies.driver import State


class Watcher(Protocol):
    def progress(self, activity: str, done: int, total: int) -> None:
        """Work outside the federation's steps."""

    def step(self, request: Request, state: State) -> None:
        """A secure sum begins."""


def simulate(
    study: Study, sources: Mapping[str, DataSource], output: Output, watcher: Watcher
) -> Summary:
    """Run again on the same output, it resumes."""
    charter = prepare(study, sources, output, watcher.progress)
    watcher.progress("Starting the coordinator and the sites", 0, 1)
    try:
        outcome = run_federation(
            output,
            sources,
            lambda exchange: run_study(
                output.coordinator, charter, exchange, output.release, watcher.step
            ),
        )
    except SiteRefused as refusal:
        raise _with_reason(refusal, output) from refusal
    watcher.progress("Writing the report", 0, 1)
    # From the sites' homes: a site's own results never pass through the coordinator.
    results = {
        name: SiteResults.load(output.site(name).study(charter.digest()).results)
        for name in sources
    }
    summary = summarise(outcome, results)
    write_report(output.report, outcome, results)
    summary.save(output.summary)
    return summary


def _with_reason(refusal: SiteRefused, output: Output) -> FedwardError:
    """The coordinator hears only a code, but here the site's own account is at hand."""
    home = output.site(refusal.site)
    status = Status.load(home.status)
    remedy = refusal.advice or f"Read {log_of(home)}, then run the same command to resume."
    return FedwardError(f"{refusal.cause} {status.fault or ''}", status.remedy or remedy)

"""A simulation's study report: a deployed study's, as if every site had shared its results."""

from collections.abc import Mapping
from pathlib import Path

from markupsafe import Markup

from fedward.simulation.output import Output
from fedward.simulation.summary import Summary
from fedward_client.evaluation.results import SiteResults
from fedward_client.evaluation.sharing import shared_results
from fedward_core.report import render
from fedward_core.study.release import manifest_in
from fedward_server.protocol.study_run import Outcome
from fedward_server.report import writing
from fedward_server.report.account import Account, PatientCounts
from fedward_server.studies.store import Phase, StudyStatus


def write_report(
    path: Path, outcome: Outcome, results: Mapping[str, SiteResults], summary: Summary
) -> None:
    """`path` lies in the simulation's output, beside its release."""
    state = outcome.state
    manifest = manifest_in(Output(path.parent).release)
    status = StudyStatus(
        phase=Phase(summary.status),
        training_losses=state.training_losses,
        validation_losses=state.validation_losses,
        stopped_early=state.stopped_early,
        missed={site: len(steps) for site, steps in state.missed().items()},
        abandoned=tuple(map(str, state.abandoned)),
    )
    shared = {
        site: shared_results(site, manifest, each, summary.sites[site].gain)
        for site, each in results.items()
    }
    counts = PatientCounts.of(state)
    account = Account(outcome.charter, status, manifest, counts, shared, is_simulated=True)
    comparisons = render(__package__, "comparisons.html", summary=summary, account=account)
    writing.write_report(path, account, [Markup(comparisons)])

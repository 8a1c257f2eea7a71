"""A whole simulation, from the study and the sites' data to the report."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Protocol

from fedward.simulation.coordinator import run_to_the_end
from fedward.simulation.output import Output
from fedward.simulation.prepare import named, prepare
from fedward.simulation.processes import SiteProcesses, log_of
from fedward.simulation.report import write_report
from fedward.simulation.summary import Summary, summarise
from fedward_client.data.study_data import StudyData
from fedward_client.evaluation.gain import GAIN_FILE, Gain
from fedward_client.evaluation.results import SiteResults
from fedward_client.home import DataSource, SiteHome
from fedward_client.runtime.status import Status
from fedward_core.errors import FedwardError, InputError
from fedward_core.protocol.messages import Request
from fedward_core.study.census import Census
from fedward_core.study.charter import MIN_COHORT
from fedward_core.study.config import Study
from fedward_server.protocol.session import SiteRefused
from fedward_server.protocol.study_run import Outcome
from fedward_strategies.consortium.census import as_census
from fedward_strategies.driver import StudyState


class Watcher(Protocol):
    """Shows a person how a simulation is going."""

    def progress(self, activity: str, done: int, total: int) -> None:
        """Work outside the federation's steps."""

    def follow(self, homes: Mapping[str, SiteHome], rounds: int) -> None:
        """These sites are about to run, and to train for at most this many rounds."""

    def step(self, title: str, request: Request, state: StudyState) -> None:
        """A secure sum begins."""


def simulate(
    study: Study,
    sources: Mapping[str, DataSource],
    output: Output,
    watcher: Watcher,
    *,
    pooled: bool = False,
    leave_one_out: bool = False,
    cache: Path | None = None,
) -> Summary:
    """Run again on the same output, it resumes, and adds the comparisons that it lacks.

    The folder `cache` keeps each site's prepared images and features for later simulations.
    """
    if (pooled or leave_one_out) and (study.sweep or study.start_from):
        raise InputError(
            "--pooled and --leave-one-out compare one setting that is trained from the start.",
            "Leave them out, or take 'sweep' and 'start_from' out of the study file.",
        )
    outcome, data = _federate(study, sources, output, watcher, _caches(cache, sources))
    # Only now, so that bad input is refused without the wait for PyTorch.
    from fedward.simulation import comparisons

    # From the sites' homes: a site's own results never pass through the coordinator.
    folders = {name: output.site(name).study(outcome.charter.digest()) for name in sources}
    results = {name: SiteResults.load(folder.results) for name, folder in folders.items()}
    gains = {name: Gain.load(folder.path / GAIN_FILE) for name, folder in folders.items()}
    together, left_out = comparisons.Pooled(sites={}), {}
    if pooled:
        progress = named(watcher.progress, "Pooled")
        together = comparisons.pooled(outcome.charter, data, output, progress)
    for name in sources if leave_one_out else ():
        watcher.progress(f"A federation without {name}", 0, 1)
        others = {other: source for other, source in sources.items() if other != name}
        plain = study.model_copy(update={"compare_alone": False})
        labelled = sum(not data[other].is_pictures_only for other in others)
        read = {other: output.site(other).cache for other in others}
        _federate(plain, others, output.without(name), watcher, read, min(labelled, MIN_COHORT))
        left_out[name] = comparisons.left_out(data[name], output.without(name), watcher.progress)
    watcher.progress("Writing the report", 0, 1)
    summary = summarise(outcome, results, gains, together.sites, left_out, together.figures)
    write_report(output.report, outcome, results, summary)
    summary.save(output.summary)
    return summary


def take_census(
    study: Study,
    sources: Mapping[str, DataSource],
    output: Output,
    watcher: Watcher,
    cache: Path | None = None,
) -> Census:
    census = study if study.census else as_census(study)
    outcome, _ = _federate(census, sources, output, watcher, _caches(cache, sources))
    assert outcome.state.census is not None
    return outcome.state.census


def _caches(cache: Path | None, sources: Mapping[str, DataSource]) -> dict[str, Path] | None:
    return {name: cache / f"{name}.cache" for name in sources} if cache else None


def _federate(
    study: Study,
    sources: Mapping[str, DataSource],
    output: Output,
    watcher: Watcher,
    caches: Mapping[str, Path] | None,
    min_cohort: int = MIN_COHORT,
) -> tuple[Outcome, dict[str, StudyData]]:
    with closing(SiteProcesses(output)) as sites:
        charter, data = prepare(study, sources, output, watcher.progress, min_cohort, caches)
        watcher.progress("Starting the coordinator and the sites", 0, 1)
        watcher.follow({name: output.site(name) for name in sources}, charter.training_rounds)
        sizes = {name: len(each.dataset.examples) for name, each in data.items()}
        try:
            outcome = run_to_the_end(output, charter, sites, sizes, watcher.step)
        except SiteRefused as refusal:
            raise _with_reason(refusal, output) from refusal
    return outcome, data


def _with_reason(refusal: SiteRefused, output: Output) -> FedwardError:
    """The coordinator hears only a code, but here the site's own account is at hand."""
    home = output.site(refusal.site)
    status = Status.load(home.status)
    remedy = refusal.advice or f"Read {log_of(home)}, then run the same command to resume."
    return FedwardError(f"{refusal.cause} {status.fault or ''}", status.remedy or remedy)

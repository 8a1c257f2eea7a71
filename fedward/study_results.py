"""A study's results as lists of flat dictionaries, each of which makes a data frame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, TypedDict

from fedward.cli.study.commands import study_store
from fedward.simulation.output import Output
from fedward_client.evaluation.gain import GAIN_FILE, Gain
from fedward_client.evaluation.results import SiteResults
from fedward_client.evaluation.sharing import shared_results
from fedward_core.study.release import Estimate
from fedward_server.home import CoordinatorHome
from fedward_server.report.account import FEDERATION
from fedward_server.report.files import report_path
from fedward_server.report.writing import account_of


class FigureRow(TypedDict):
    """One figure with its 95% interval. The numbers are None where patients are too few."""

    site: str
    measure: str
    of: str
    """A class. Empty for the clinical question, or for all classes together."""
    value: float | None
    low: float | None
    high: float | None
    patients: int | None


class RoundRow(TypedDict):
    """The losses of one round of training, over all sites."""

    round: int
    training_loss: float | None
    validation_loss: float | None


class RocRow(TypedDict):
    """One point of a simulated site's ROC curve for one class."""

    site: str
    of: str
    false_positive_rate: float
    true_positive_rate: float


@dataclass(frozen=True)
class Results:
    """What is known of one study. A list is empty where the study has nothing of its kind."""

    id: str
    name: str
    state: str
    fit: bool | None
    """None without a release."""
    unfit_reasons: tuple[str, ...]
    release: Path | None
    report: Path | None
    figures: list[FigureRow]
    """Of the federation, and of each site whose results are at hand."""
    curve: list[RoundRow]
    roc: list[RocRow]
    """Only a simulation has these, since a site's curves stay at the site."""
    comparison: list[FigureRow]
    """The gain in AUC over the release in `start_from`."""
    sweep: list[dict[str, Any]]
    """A column for each key that was swept, and `auc`, `noise`, `loss` and `chosen`."""
    census: list[dict[str, Any]]


def read_results(place: Path, study: str | None, shared: Sequence[Path]) -> Results:
    output = Output(place)
    is_simulation = (output.coordinator.path / "roster.json").exists()
    home = output.coordinator if is_simulation else CoordinatorHome(place)
    view = study_store(home.path).find(study)
    request, status = view.request, view.status
    own = {
        site: output.site(site).study(request.charter) for site in request.sites if is_simulation
    }
    tested = {site: SiteResults.load(f.results) for site, f in own.items() if f.results.exists()}
    account = account_of(home, view, shared)
    manifest, report = account.manifest, report_path(home.path, request.id)
    if manifest:
        gains = {s: Gain.load(p) for s in tested if (p := own[s].path / GAIN_FILE).exists()}
        simulated = {s: shared_results(s, manifest, e, gains.get(s)) for s, e in tested.items()}
        account = replace(account, shared=simulated | dict(account.shared))
    release = home.study(request.charter).release
    if is_simulation and not report.exists():
        release, report = output.release, output.report
    validation = status.validation_losses[1 : len(status.training_losses) + 1]
    return Results(
        id=request.id,
        name=request.name,
        state=view.phase.value,
        fit=not manifest.unfit_reasons if manifest else None,
        unfit_reasons=manifest.unfit_reasons if manifest else (),
        release=release if manifest else None,
        report=report if report.exists() else None,
        figures=[
            _figure(site, each.measure, each.of, each.estimate)
            for site, figures in account.figures.items()
            for each in figures
        ],
        curve=[
            RoundRow(round=number, training_loss=training, validation_loss=validated)
            for number, (training, validated) in enumerate(
                zip_longest(status.training_losses, validation), 1
            )
        ],
        roc=[
            RocRow(site=site, of=each.name, false_positive_rate=false, true_positive_rate=true)
            for site, results in tested.items()
            for each in results.classes
            for false, true in each.roc
        ],
        comparison=[
            _figure(FEDERATION, "auc_gain", each.of, each.gain)
            for each in (manifest.comparison if manifest else ())
        ],
        sweep=[
            row.setting | row.model_dump(exclude={"setting"})
            for row in (manifest.sweep if manifest else ())
        ],
        census=[row.model_dump() for row in (account.census.rows if account.census else ())],
    )


def _figure(site: str, measure: str, of: str, estimate: Estimate | None) -> FigureRow:
    row = FigureRow(
        site=site, measure=measure, of=of, value=None, low=None, high=None, patients=None
    )
    if estimate:
        row["value"], row["low"], row["high"] = estimate.value, estimate.low, estimate.high
        row["patients"] = estimate.patients
    return row

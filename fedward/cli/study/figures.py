"""How the terminal words a finished study: whether it is fit, and then its clinical figures."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fedward.cli.console import err, out
from fedward_core.errors import printable

if TYPE_CHECKING:
    from fedward_core.study.census import Census
    from fedward_core.study.config import Study
    from fedward_core.study.release import Estimate, Manifest
    from fedward_strategies.consortium.tables import Table

TOO_FEW = "too few"
CENSUS_HELP = "Only count the patients of each class, and say what could be promised with them."


def print_unfit(reasons: Sequence[str], whose: str = "The release") -> None:
    if reasons:
        out.print(f"{whose} is UNFIT, and gives no confident answer:", style="bold red")
        out.print("\n".join(f"  {reason}" for reason in reasons))


def print_licence(study: "Study") -> None:
    """Of the pretrained weights, which binds the release. It loads timm."""
    from fedward_strategies.licence import weights_licence

    if not study.census and (licence := weights_licence(study)):
        err.print(licence)


def question_of(study: "Study") -> str:
    return f"Ruling out {' or '.join(study.positive)}, one answer for each {study.unit}"


def share(value: float | None) -> str:
    """A share that is neither none nor all never reads as either."""
    if value is None:
        return TOO_FEW
    if 0 < value < 0.005 or 0.995 <= value < 1:
        return "<1%" if value < 0.5 else ">99%"
    return f"{value:.0%}"


def number(value: float | None) -> str:
    return TOO_FEW if value is None else f"{value:.2f}"


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        out.print(line.rstrip(), style="bold" if row is header else None)


def print_census(census: "Census") -> None:
    from fedward_strategies.consortium.tables import census_table

    _print_titled(census_table(census))


def print_federation_figures(manifest: "Manifest") -> None:
    """What the coordinator may know: the shared model on all the sites' test patients."""
    from fedward_strategies.consortium.tables import tables_of

    print_unfit(manifest.unfit_reasons)
    _print_test_figures(manifest)
    for table in tables_of(manifest.charter, manifest.sweep, manifest.comparison):
        _print_titled(table)


def _print_titled(table: "Table") -> None:
    out.print(f"\n{table.title}:")
    print_table(table.header, [list(map(printable, row)) for row in table.rows])
    out.print(textwrap.fill(printable(table.note), 100), style="dim", end="\n\n")


def _print_test_figures(manifest: "Manifest") -> None:
    from fedward_strategies.shared_results import wording_of

    study, evaluation = manifest.charter.study, manifest.evaluation
    if evaluation is None:
        out.print("No test figures: the sites have too few test patients.")
        return
    rows = {}
    if study.positive and (decision := evaluation.decision):
        out.print(question_of(study), style="bold")
        promise = f"; the promise is at least {study.promised_sensitivity * 100:g}%"
        rows = {
            "Disease not ruled out": _with_interval(decision.sensitivity) + promise,
            "Negatives cleared": _with_interval(decision.cleared),
            "Undecided": _with_interval(decision.undecided),
            "AUC": number(decision.auc.value if decision.auc else None),
        }
    elif not evaluation.figures:
        for name, auc in zip(study.classes, evaluation.auc, strict=True):
            rows[f"AUC, {name}"] = number(auc)
        target = f"; the target is {study.confidence * 100:g}%"
        rows["Coverage"] = _with_interval(evaluation.coverage) + target
        rows["Referred"] = _with_interval(evaluation.referral)
    if words := wording_of(study):
        for each in words.shown(evaluation.figures):
            rows[words.title(each)] = words.measures[each.measure].text(each.estimate)
    out.print(f"The shared model, on about {evaluation.patients} test patients at all sites:")
    width = max(map(len, rows))
    out.print("\n".join(f"  {label:{width}}  {text}" for label, text in rows.items()))


def _with_interval(estimate: "Estimate | None") -> str:
    if estimate is None:
        return TOO_FEW
    return f"{share(estimate.value)} ({share(estimate.low)} to {share(estimate.high)})"

"""Tables and figures for a paper, as CSV and SVG. They show no more than the study report does."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from fedward_core.files import write_atomic, write_csv
from fedward_core.report.opening import Opening
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.splits import Split
from fedward_server.report import plots, tripod
from fedward_server.report.account import FEDERATION, Account
from fedward_strategies.statistics.conformal import outcome_names

WITHHELD = "withheld"
_SPLITS = {
    Split.TRAIN: "Training",
    Split.VALIDATION: "Validation",
    Split.CALIBRATION: "Calibration",
    Split.TEST: "Test",
}

Cell = int | str


def write_paper(
    folder: Path, account: Account, opening: Opening, figures: Mapping[str, bytes]
) -> None:
    """`figures` has SVG documents by the stems of their files."""
    header, *cohort_rows = cohort(account)
    tables = {
        "flow": (("step", "patients"), flow(account).items()),
        "cohort": ([str(each) for each in header], cohort_rows),
        "results": (
            ("site", "measure", "class", "value", "low", "high", "patients"),
            _results(account),
        ),
        "tripod-ai": (tripod.HEADER, tripod.checklist(account, opening)),
    }
    tables |= {table.stem: (table.header, table.rows) for table in account.tables}
    for stem, (columns, rows) in tables.items():
        write_csv(folder / f"{stem}.csv", columns, rows, bom=True)
    for stem, content in figures.items():
        write_atomic(folder / f"{stem}.svg", content)


def splits_of(account: Account) -> dict[Split, str]:
    """The splits that the study has, each with its title."""
    titles = dict(_SPLITS)
    if account.study.is_cross_fitted and not account.charter.base:
        titles = {Split.TRAIN: "Training and calibration", Split.TEST: "Test"}
    if account.charter.only_tests:
        titles = {Split.TEST: "Test"}
    counted = account.counts.patients
    return {split: title for split, title in titles.items() if split in counted or not counted}


def flow(account: Account) -> dict[str, Cell]:
    """Patients by step. There is no total, from which a withheld count could be worked out."""
    counts = account.counts.patients
    return {title: counts[s] or WITHHELD for s, title in splits_of(account).items() if s in counts}


def flow_figure(account: Account) -> bytes | None:
    about = "about " * account.is_noisy
    boxes = [
        f"{title}\n{f'under {MIN_PATIENTS}' if count == WITHHELD else f'{about}{count:,}'}"
        for title, count in flow(account).items()
    ]
    everyone = f"Labelled patients of {len(account.charter.sites)} hospitals,\nsplit within each"
    return plots.flow(everyone, boxes) if boxes else None


def cohort(account: Account) -> list[list[Cell]]:
    """A header, and a row for each sharing site and for all: patients by split and by class."""
    splits, outcomes = splits_of(account), outcome_names(account.study) * (not account.study.target)
    counts = {site: each.patients for site, each in sorted(account.shared.items())}
    rows: list[list[Cell]] = [["Site", *splits.values(), *(f"Test: {name}" for name in outcomes)]]
    for site, patients in (counts | {FEDERATION: account.counts.patients}).items():
        by_class = (account.estimate(site, "coverage", name) for name in outcomes)
        rows.append(
            [
                site,
                *(patients[s] or WITHHELD if s in patients else "not recorded" for s in splits),
                *(each.patients if each else WITHHELD for each in by_class),
            ]
        )
    return rows


def _results(account: Account) -> Iterator[tuple[object, ...]]:
    for site, figures in account.figures.items():
        for figure in figures:
            cells: tuple[object, ...] = (WITHHELD, "", "", "")
            if each := figure.estimate:
                cells = (*(round(n, 4) for n in (each.value, each.low, each.high)), each.patients)
            yield site, figure.measure, figure.of, *cells

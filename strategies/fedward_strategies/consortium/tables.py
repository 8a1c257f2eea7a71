"""A sweep, a comparison, a lineage and a census as tables, for every page and for the terminal."""

from collections.abc import Mapping
from dataclasses import dataclass

from fedward_core.report.formatting import listed, stated_percent
from fedward_core.study.census import Census, CensusRow
from fedward_core.study.charter import MIN_PATIENTS, Charter, study_id
from fedward_core.study.release import Comparison, Estimate, SweepRow
from fedward_strategies.consortium.sweep import label_of


@dataclass(frozen=True)
class Table:
    """Text in rows, with a title and a note on how to read it."""

    stem: str
    """The name of its CSV file."""
    title: str
    note: str
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]


def tables_of(
    charter: Charter, sweep: tuple[SweepRow, ...], comparison: tuple[Comparison, ...]
) -> list[Table]:
    """Empty for an ordinary study."""
    tables = [_sweep(charter, sweep)] if sweep else []
    if comparison:
        tables.append(_comparison(charter, comparison))
    return [*tables, _lineage(charter)] if charter.study.start_from else tables


def setting_in_words(setting: Mapping[str, object]) -> str:
    return ", ".join(f"{key}: {value}" for key, value in sorted(setting.items()))


def gain_cells(gain: Estimate | None) -> tuple[str, str]:
    """A paired difference in AUC, and what it shows."""
    if gain is None:
        return "too few patients", ""
    verdict = "better" if gain.low > 0 else "worse" if gain.high < 0 else "no clear difference"
    return f"{gain.value:+z.3f} ({gain.low:+z.3f} to {gain.high:+z.3f})", verdict


def census_table(census: Census) -> Table:
    def cells(row: CensusRow) -> tuple[str, ...]:
        counts = (row.patients, row.calibrating, row.testing)
        shown = [str(each or f"under {MIN_PATIENTS}") for each in counts]
        if row.target is None:
            return (row.group, *shown, "", "", "", "")
        verdict = "yes"
        if (row.highest or 0) < row.target:
            verdict = f"too few: have {shown[1]}, need {row.needed}"
            if (row.calibrating or 0) >= (row.needed or 0):
                verdict = f"perhaps: need {row.needed}"
        limits = (stated_percent(each) if each else "none" for each in (row.highest, row.provable))
        return (row.group, *shown, stated_percent(row.target), verdict, *limits)

    return Table(
        "census",
        "The federation's patients",
        f"Counts carry noise of about ±{census.noise:g}, and are rounded down. The target "
        "is the share of patients whose true answer must be kept. 'At most' is the highest target "
        "that the calibration patients allow, all sites together; for a threshold of its own, a "
        "hospital needs as many by itself. 'A test shows' is the lower end of the 95% interval for "
        "a model that just meets the target. How much a model can rule out takes a study to tell.",
        ("", "Patients", "Calibrate", "Test", "Target", "Possible", "At most", "A test shows"),
        [cells(row) for row in census.rows],
    )


def _sweep(charter: Charter, sweep: tuple[SweepRow, ...]) -> Table:
    study = charter.study
    about = f"for {listed(study.positive, 'or')}" if study.positive else "over the classes"
    return Table(
        "sweep",
        "The settings that were compared",
        f"The highest AUC {about} on validation patients was chosen, and only that model was "
        f"calibrated, tested and released. Noise alone moves each AUC by about "
        f"{max(row.noise for row in sweep):.3f}, so nearer settings are a tie. The winner's figure "
        "flatters it: quote the test patients'.",
        ("Setting", "Values", "Validation AUC", "Validation loss", "Chosen"),
        [
            (
                label_of(index),
                setting_in_words(row.setting),
                f"{row.auc:.3f}",
                "a site was absent" if row.loss is None else f"{row.loss:.3f}",
                "chosen" * row.chosen,
            )
            for index, row in enumerate(sweep)
        ],
    )


def _comparison(charter: Charter, comparison: tuple[Comparison, ...]) -> Table:
    question = f"The question: {listed(charter.study.positive, 'or')}"
    return Table(
        "comparison",
        "Compared with the starting release",
        "The new shared model's AUC less the starting release's, paired on the same test patients, "
        "who shaped neither. Brackets are 95% intervals, and allow for the sums' noise.",
        ("", "Change in AUC", "The new model is"),
        [(each.of or question, *gain_cells(each.gain)) for each in comparison],
    )


def _lineage(charter: Charter) -> Table:
    start = charter.study.start_from
    assert start is not None
    return Table(
        "lineage",
        "The studies behind this model",
        f"Newest first. The starting release's manifest has the hash {start.manifest}. What those "
        "studies reveal about their patients, this model may reveal too.",
        ("Study", "Id", "Sites", "Epsilon"),
        [
            (
                each.name + " (a recalibration)" * bool(each.base),
                study_id(each.charter),
                listed(sorted(each.sites)),
                f"{each.epsilon:g}" if each.epsilon else "none",
            )
            for each in start.lineage
        ],
    )

"""The figures that a study report shows, of the federation and of each site that shares its own."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from fedward_core.records import Hex32, Record
from fedward_core.report.formatting import amount, decimal, interval, rounded, signed
from fedward_core.report.opening import Tone
from fedward_core.study.charter import SiteName
from fedward_core.study.config import Study
from fedward_core.study.release import DecisionFigures, Estimate, Figure, Performance, SetResult
from fedward_core.study.splits import Split
from fedward_strategies.statistics.conformal import outcome_names
from fedward_strategies.statistics.task import task_of
from fedward_strategies.tasks import task_part

if TYPE_CHECKING:
    from fedward_strategies.tasks.wording import Wording

AUC_MEANING = (
    "The AUC is the chance that the model scores a case above a patient without the condition: "
    "0.5 is guessing, and 1 is perfect."
)


@dataclass(frozen=True)
class Measure:
    """One kind of figure: what it is called, what it means and how it is written."""

    title: str
    meaning: str
    form: Literal["share", "number", "difference", "amount"] = "share"

    def text(self, estimate: Estimate | None) -> str:
        return rounded(self.exact(estimate)) if estimate else "withheld"

    def exact(self, estimate: Estimate) -> str:
        """For a figure that was never rounded to hide a count."""
        forms = {"share": interval, "number": decimal, "difference": signed, "amount": amount}
        return forms[self.form](estimate)


MEASURES = {
    "auc": Measure(
        "AUC", "how well scores rank cases above others, from 0.5 (guessing) to 1", "number"
    ),
    "sensitivity": Measure("Sensitivity", "cases that were not ruled out. The rest were missed"),
    "cleared": Measure("Cleared", "patients without the condition who were ruled out"),
    "specificity": Measure("Specificity", "patients without the condition not called positive"),
    "undecided": Measure("Undecided", "patients called neither negative nor positive"),
    "errors": Measure("Wrong answers", "of those called negative or positive, the wrongly called"),
    "negative_predictive_value": Measure(
        "Right when negative", "the negative predictive value, at these patients' prevalence"
    ),
    "positive_predictive_value": Measure(
        "Right when positive", "the positive predictive value, at these patients' prevalence"
    ),
    "coverage": Measure("Coverage", "how often the true class was among those not ruled out"),
    "referral": Measure(
        "Referred", "how often no single class was left, or the image was unfamiliar"
    ),
    "gain": Measure("Gain in AUC", "over a model trained at that hospital alone", "difference"),
}


def wording_of(study: Study) -> "Wording | None":
    """None under classification, whose words are the pages' own."""
    kind = task_part(study.kind, "wording")
    return kind(study) if kind else None


def measures_of(study: Study) -> dict[str, Measure]:
    return MEASURES | (words.measures if (words := wording_of(study)) else {})


class SharedResults(Record):
    """What a site may pass to the coordinator. It has a sum's noise, and no small count."""

    format: Literal[1] = 1
    charter: Hex32
    site: SiteName
    tone: Tone
    headline: str
    reasons: tuple[str, ...]
    """Why the site's own report is not green, without any count."""
    is_unproven: bool = False
    """Whether the site could not show that the model is fit there, as with too few patients."""
    has_labels: bool
    patients: dict[Split, int | None]
    """Rounded down. None is under ten. Empty under `epsilon`, as the figures are."""
    figures: tuple[Figure, ...]


def decision_figures(decision: DecisionFigures) -> Iterator[Figure]:
    for measure in MEASURES:
        if measure in DecisionFigures.model_fields:
            yield Figure(measure=measure, estimate=getattr(decision, measure))


def class_figures(study: Study, performance: Performance, sets: SetResult) -> Iterator[Figure]:
    yield Figure(measure="coverage", estimate=sets.coverage)
    yield Figure(measure="referral", estimate=sets.referral)
    for index in task_of(study).reported_classes(len(study.classes)):
        each = performance.classes[index]
        yield Figure(measure="auc", of=each.name, estimate=each.auc)
    for name, estimate in zip(outcome_names(study), sets.outcomes, strict=True):
        yield Figure(measure="coverage", of=name, estimate=estimate)

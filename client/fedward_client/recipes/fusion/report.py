"""What joining three networks gained over the first alone, on a site's test patients."""

from typing import TYPE_CHECKING, Self, cast

import numpy as np
from numpy.typing import NDArray

from fedward_client.evaluation.sections import FinishedStudy, ReportSection
from fedward_core.arrays import Floats
from fedward_core.records import Record
from fedward_core.report import GREY, plot, render, svg
from fedward_core.study.config import Study
from fedward_core.study.release import Estimate, Manifest
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels
from fedward_strategies.statistics.histograms import patient_weights
from fedward_strategies.statistics.metrics import (
    MIN_EACH_SIDE,
    auc_difference,
    auc_of,
    patient_rate,
)
from fedward_strategies.statistics.task import task_of

if TYPE_CHECKING:
    from fedward_strategies.recipes.fusion.frozen import FrozenNetwork
    from fedward_strategies.recipes.fusion.model import Network

NAMES = {
    "base": "Base model",
    "vote": "Vote",
    "average": "Average",
    "linear": "Linear SVM",
    "rbf": "RBF SVM",
}
RECALLS = np.linspace(0, 1, 101)
MAX_PLOTS = 6


class Result(Record):
    """Of one way to answer, for one class against the rest."""

    auc: float
    auc_less_base: Estimate
    accuracy: Estimate
    sensitivity: Estimate
    specificity: Estimate
    kappa: float
    average_precision: float
    precisions: tuple[float, ...]
    """At the strictest threshold that reaches each of `RECALLS`."""


class ForClass(Record):
    """Each way of joining the networks, for one class against the rest."""

    name: str
    patients: int
    """With the class or without it, whichever are fewer."""
    prevalence: float
    results: dict[str, Result]
    """Empty if the patients are too few."""


class Fusion(ReportSection):
    """Each way of joining the three networks, against the first network alone."""

    FILE = "fusion"

    classes: tuple[ForClass, ...]

    @classmethod
    def measure(cls, finished: FinishedStudy) -> Self | None:
        study, learner = finished.manifest.charter.study, finished.learner
        if not len(cases := learner.true_cases(Split.TEST)):
            return None
        features = learner.features(Split.TEST)
        ways = ways_to_answer(cast("Network", learner.loaded_network()), features)
        return cls(classes=compared(ways, cases, study))

    def html(self, manifest: Manifest) -> str:
        measured = [each for each in self.classes if each.results]
        drawn = sorted(measured, key=lambda each: -each.patients)[:MAX_PLOTS]
        return render(
            __package__,
            "report.html",
            classes=self.classes,
            names=NAMES,
            released=manifest.charter.study.recipe_options["combine"],
            needed=MIN_EACH_SIDE,
            picture=_precision_and_recall(drawn) if drawn else None,
        )


def ways_to_answer(
    network: "Network | FrozenNetwork", features: NDArray[np.float32]
) -> dict[str, Floats]:
    """Logits, by the keys of `NAMES`."""
    import torch

    from fedward_strategies.recipes.fusion.ensemble import averaged, voted
    from fedward_strategies.recipes.fusion.frozen import FrozenNetwork

    study = network.study
    with torch.no_grad():
        rows = torch.from_numpy(features).double().to(network.device)
        if isinstance(network, FrozenNetwork):
            base = network.base_logits(rows).cpu().numpy()
            return {"base": base, "linear": network.outputs(features, 1.0).logits}
        each = network.each_logits(rows)
        ways = {
            "base": each[0],
            "vote": voted(each, network.tensor_task),
            "average": averaged(each, network.tensor_task),
            str(study.recipe_options["combine"]): network.logits(rows),
        }
    return {name: logits.cpu().numpy() for name, logits in ways.items()}


def compared(ways: dict[str, Floats], cases: Labels, study: Study) -> list[ForClass]:
    """Of two exclusive classes, only the second."""
    from sklearn import metrics

    patients, weights = cases.patients, patient_weights(cases.patients)
    values = {name: task_of(study).log_odds(logits) for name, logits in ways.items()}

    def result(name: str, number: int) -> Result:
        truth, own, logits = cases.truth[:, number], values[name][:, number], ways[name]
        said = task_of(study).predicted(logits)[:, number]
        precision, recall, _ = metrics.precision_recall_curve(truth, own, sample_weight=weights)
        reached = np.searchsorted(recall[::-1], RECALLS - 1e-9)
        return Result(
            auc=auc_of(own, truth),
            auc_less_base=auc_difference(own, values["base"][:, number], truth, patients),
            accuracy=patient_rate(said == truth, patients),
            sensitivity=patient_rate(said[truth], patients[truth]),
            specificity=patient_rate(~said[~truth], patients[~truth]),
            kappa=metrics.cohen_kappa_score(truth, said, sample_weight=weights),
            average_precision=metrics.average_precision_score(truth, own, sample_weight=weights),
            precisions=precision[::-1][reached].round(3).tolist(),
        )

    def for_class(number: int) -> ForClass:
        truth = cases.truth[:, number]
        fewer = min(len(np.unique(patients[side])) for side in (truth, ~truth))
        return ForClass(
            name=study.classes[number],
            patients=fewer,
            prevalence=np.average(truth, weights=weights),
            results={name: result(name, number) for name in ways if fewer >= MIN_EACH_SIDE},
        )

    return [for_class(number) for number in task_of(study).reported_classes(len(study.classes))]


def _precision_and_recall(classes: list[ForClass]) -> str:
    rows, columns = -(-len(classes) // 3), min(len(classes), 3)
    with plot(max(5.2, 2.4 * columns + 1.2), 3 * rows) as figure:
        for place, each in enumerate(classes, 1):
            axes = figure.add_subplot(rows, columns, place)
            lines = [axes.plot(RECALLS, result.precisions)[0] for result in each.results.values()]
            axes.axhline(each.prevalence, color=GREY, linestyle=":")
            axes.set(title=each.name, xlabel="Recall", ylabel="Precision", ylim=(0, 1.02))
        figure.legend(lines, [NAMES[name] for name in each.results], loc="outside right center")
        return svg(figure)

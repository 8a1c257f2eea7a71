"""What joining three networks gained over the first alone, on a site's test patients."""

from typing import TYPE_CHECKING, Self, cast

import numpy as np
from numpy.typing import NDArray

from fedward_client.appendices import Appendix, Finished
from fedward_core.local import Cases, Floats
from fedward_core.records import Record
from fedward_core.release import Estimate, Manifest
from fedward_core.report import GREY, plot, render, svg
from fedward_core.splits import Split
from fedward_core.study import Study
from fedward_strategies.comparison import MIN_EACH_SIDE, auc_difference
from fedward_strategies.histograms import patient_weights
from fedward_strategies.metrics import evidence, patient_rate
from fedward_strategies.recipes.fusion.svm import problems_in

if TYPE_CHECKING:
    from fedward_strategies.recipes.fusion.model import Network

NAMES = {
    "base": "Base network",
    "vote": "Vote",
    "average": "Average",
    "linear": "Linear SVM",
    "rbf": "RBF SVM",
}
RECALLS = np.linspace(0, 1, 101)
MOST_PLOTS = 6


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
    name: str
    patients: int
    """With the class or without it, whichever are fewer."""
    prevalence: float
    results: dict[str, Result]
    """Empty if the patients are too few."""


class Fusion(Appendix):
    classes: tuple[ForClass, ...]

    @classmethod
    def measure(cls, finished: Finished) -> Self | None:
        study, learner = finished.manifest.charter.study, finished.learner
        if study.recipe != "fusion" or not len(cases := learner.cases(Split.TEST)):
            return None
        features = learner.features(Split.TEST)
        ways = ways_to_answer(cast("Network", learner.loaded_network()), features)
        return cls(classes=compared(ways, cases, study))

    def html(self, manifest: Manifest) -> str:
        measured = [each for each in self.classes if each.results]
        drawn = sorted(measured, key=lambda each: -each.patients)[:MOST_PLOTS]
        return render(
            __package__,
            "fusion.html",
            classes=self.classes,
            names=NAMES,
            released=manifest.charter.study.recipe_options["combine"],
            needed=MIN_EACH_SIDE,
            picture=_precision_and_recall(drawn) if drawn else None,
        )


def ways_to_answer(network: "Network", features: NDArray[np.float32]) -> dict[str, Floats]:
    """Logits, by the keys of `NAMES`."""
    import torch

    from fedward_strategies.recipes.fusion.joining import averaged, voted

    study = network.study
    with torch.no_grad():
        rows = torch.from_numpy(features).double().to(network.device)
        each = network.each_logits(rows)
        ways = {
            "base": each[0],
            "vote": voted(each, study.multi_label),
            "average": averaged(each, study.multi_label),
            str(study.recipe_options["combine"]): network.logits(rows),
        }
    return {name: logits.cpu().numpy() for name, logits in ways.items()}


def compared(ways: dict[str, Floats], cases: Cases, study: Study) -> list[ForClass]:
    """Of two exclusive classes, only the second."""
    from sklearn import metrics

    patients, weights = cases.patients, patient_weights(cases.patients)
    values = {name: evidence(logits, study.multi_label) for name, logits in ways.items()}

    def result(name: str, number: int) -> Result:
        truth, own, logits = cases.truth[:, number], values[name][:, number], ways[name]
        said = logits[:, number] > 0 if study.multi_label else logits.argmax(axis=1) == number
        precision, recall, _ = metrics.precision_recall_curve(truth, own, sample_weight=weights)
        reached = np.searchsorted(recall[::-1], RECALLS - 1e-9)
        return Result(
            auc=metrics.roc_auc_score(truth, own),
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

    return [for_class(number) for number in range(len(study.classes))[-problems_in(study) :]]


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


APPENDIX = Fusion

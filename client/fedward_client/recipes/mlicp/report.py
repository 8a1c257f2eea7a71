"""Under `mlicp`: the four rates of each label's sets, and their validity."""

from typing import Self

import numpy as np

from fedward_client.evaluation.sections import FinishedStudy, ReportSection
from fedward_core.arrays import Flags
from fedward_core.records import Record
from fedward_core.report import GREY, plot, render, svg
from fedward_core.study.release import Estimate, Manifest
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels
from fedward_strategies.recipes.mlicp.options import CONFIDENCES
from fedward_strategies.recipes.mlicp.p_values import DIGITS, site_p_values
from fedward_strategies.recipes.mlicp.rates import Rates
from fedward_strategies.statistics.conformal import patients_needed, prediction_sets
from fedward_strategies.statistics.metrics import covered, patient_rate
from fedward_strategies.statistics.task import MULTI_LABEL

PLOTTED = np.arange(50, 100) / 100


class Label(Record):
    """The rates of one label's prediction sets."""

    name: str
    calibration_patients: int
    """Behind the threshold for "present"."""
    rates: Rates
    among_present: Estimate | None


class AtConfidence(Record):
    """The rates of all the labels' prediction sets at one confidence."""

    confidence: float
    rates: Rates
    labels: tuple[Label, ...]


class LabelSets(ReportSection):
    """The four rates of each label's prediction sets, and their validity."""

    FILE = "label_sets"

    levels: tuple[AtConfidence, ...]
    validity: tuple[tuple[float, float], ...]
    """At each plotted confidence: accuracy over all labels, and over those that are present."""

    @classmethod
    def measure(cls, finished: FinishedStudy) -> Self | None:
        manifest, calibration = finished.manifest, finished.calibration
        study, cases = manifest.charter.study, finished.data.cases[Split.TEST]
        if not cases.truth.any():
            return None
        logits = finished.learner.own_logits(Split.TEST, manifest.calibration.temperature)
        behind = calibration.patients(manifest)[1::2]

        def label(sets: Flags, number: int) -> Label:
            has, pair = cases.truth[:, number], sets[:, 2 * number : 2 * number + 2]
            return Label(
                name=study.classes[number],
                calibration_patients=behind[number],
                rates=Rates.of(pair, Labels(cases.patients, has[:, None])),
                among_present=patient_rate(pair[has, 1], cases.patients[has]),
            )

        def at(confidence: float) -> AtConfidence:
            sets = prediction_sets(
                logits, calibration.thresholds(manifest, confidence), MULTI_LABEL
            )
            labels = [label(sets, number) for number in range(len(study.classes))]
            return AtConfidence(confidence=confidence, rates=Rates.of(sets, cases), labels=labels)

        p_values = site_p_values(
            MULTI_LABEL.scores(logits), np.array(calibration.histograms), study
        )
        every = (p_values > risk for risk in (1 - PLOTTED).round(DIGITS))
        return cls(
            levels=[at(confidence) for confidence in CONFIDENCES],
            validity=[
                (covered(sets, cases.truth, MULTI_LABEL).mean(), sets[:, 1::2][cases.truth].mean())
                for sets in every
            ],
        )

    def html(self, manifest: Manifest) -> str:
        summed = manifest.evaluation.levels if manifest.evaluation else ()
        with plot(5.2, 3.8) as figure:
            axes = figure.subplots()
            axes.plot([0.5, 1], [0.5, 1], ":", color=GREY, label="Promised")
            names = ["All labels", "Findings that are present"]
            axes.plot(PLOTTED, self.validity, label=names, clip_on=False)
            axes.set(xlabel="Confidence", ylabel="Accuracy", xlim=(0.5, 1))
            axes.set_ylim(top=1)
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_formatter("{x:.0%}")
            axes.legend()
            validity = svg(figure)
        return render(
            __package__,
            "report.html",
            levels=self.levels,
            federation={each.confidence: Rates.within(each) for each in summed},
            is_plain=manifest.charter.study.guarantee == "overall",
            patients_needed=patients_needed,
            validity=validity,
        )

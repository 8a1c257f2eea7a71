"""A site's results with noise, and with every small count taken out, for it to pass on."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from fedward_client.evaluation.diagnosis_judgement import judge
from fedward_client.evaluation.gain import ClassGain, Gain
from fedward_client.evaluation.judgement import Severity
from fedward_client.evaluation.results import SiteResults
from fedward_client.home import SiteHome, StudyFolder
from fedward_client.inference.releases import site_name
from fedward_client.tasks import task_part
from fedward_core.records import Record
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.config import Study
from fedward_core.study.release import Estimate, Figure, Manifest
from fedward_strategies.shared_results import SharedResults, class_figures, decision_figures
from fedward_strategies.stages.count import COUNT_NOISE
from fedward_strategies.stages.evaluate import NOISE
from fedward_strategies.statistics.metrics import Z95
from fedward_strategies.statistics.performance import through
from fedward_strategies.statistics.small_counts import (
    DIGITS,
    shown_count,
    shown_decision,
    shown_performance,
    shown_rate,
    widened,
)
from fedward_strategies.statistics.task import task_of
from fedward_strategies.tasks.scored import estimate_in

SHARED_FILE = "results-to-share.json"

R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class _Noise:
    """As much as the evaluation's whole sum has, since these figures have no other site's."""

    random: np.random.Generator
    patients: float = NOISE

    def count(self, patients: int) -> int:
        return max(round(self.random.normal(patients, COUNT_NOISE * bool(self.patients))), 0)

    def mean(self, of: Estimate, behind: int | None = None, reach: float = 1) -> Estimate:
        """One of the patients `behind` it can move the mean by `reach` over their number."""
        deviation = math.sqrt(2) * self.patients * reach / max(behind or of.patients, 1)
        shift, *more = self.random.normal(0, deviation, 3).tolist()
        gaps = (of.value - of.low, of.high - of.value)
        below, above = (math.hypot(g + m, Z95 * deviation) for g, m in zip(gaps, more, strict=True))
        value, patients = of.value + shift, self.count(of.patients)
        return Estimate(value=value, low=value - below, high=value + above, patients=patients)

    def rate(self, of: Estimate, behind: int | None = None) -> Estimate:
        return through(self.mean(of, behind), lambda share: min(max(share, 0), 1))

    def rates(self, record: R, fewer: int = 0) -> R:
        """Each of a record's. An AUC rests on the patients of its rarer side, who are `fewer`."""
        return record.model_copy(
            update={
                name: self.rate(each, fewer if name == "auc" else None)
                for name, each in record
                if isinstance(each, Estimate)
            }
        )

    def shown(self, figure: Figure) -> Figure:
        """For a figure whose interval was worked out again from its rounded count."""
        return widened(figure, self.patients) if self.patients else figure


def write_shared_results(
    home: SiteHome, folder: StudyFolder, manifest: Manifest, results: SiteResults, gain: Gain | None
) -> None:
    # The same results get the same noise, so writing the file again gives no second view.
    seed = home.identity().secret("shared-results", results.digest())
    random = np.random.default_rng(int.from_bytes(seed))
    shared_results(site_name(home), manifest, results, gain, random).save(folder.path / SHARED_FILE)


def shared_results(
    site: str,
    manifest: Manifest,
    results: SiteResults,
    gain: Gain | None,
    random: np.random.Generator | None = None,
) -> SharedResults:
    """Without `random` there is no noise. That is for a simulation, which has all the data."""
    study = manifest.charter.study
    judgement = (task_part(study, "judge") or judge)(manifest, results, gain)
    opening = judgement.opening()
    noise = _Noise(random) if random else _Noise(np.random.default_rng(0), 0)
    # A site's own thresholds and head take no noise, so no epsilon could cover their figures.
    has_figures = not (random and study.epsilon)
    counts = {split: shown_count(noise.count(count)) for split, count in results.patients.items()}
    return SharedResults(
        charter=manifest.charter.digest(),
        site=site,
        tone=opening.tone,
        headline=opening.headline,
        reasons=[concern.brief for concern in judgement.gravest_first],
        is_unproven=any(each.severity == Severity.UNPROVEN for each in judgement.concerns),
        has_labels=results.has_labels,
        patients=counts if has_figures else {},
        figures=list(_figures(study, results, gain, noise)) if has_figures else (),
    )


def _figures(
    study: Study, results: SiteResults, gain: Gain | None, noise: _Noise
) -> Iterator[Figure]:
    if decision := results.decision:
        sides = {"positives": decision.positives or 0, "negatives": decision.negatives or 0}
        counted = {side: noise.count(patients) for side, patients in sides.items()}
        decision = noise.rates(decision, min(sides.values())).model_copy(update=counted)
        yield from map(noise.shown, decision_figures(shown_decision(decision)))
    yield from _of_outlines_and_numbers(results, gain, noise)
    if not ((sets := results.at(study.confidence)) and (performance := results.performance)):
        return
    classes = [
        noise.rates(each, min(e.patients if e else 0 for e in (each.sensitivity, each.specificity)))
        for each in performance.classes
    ]
    performance = shown_performance(performance.model_copy(update={"classes": classes}))
    for figure in class_figures(study, performance, sets):
        if figure.estimate and figure.measure != "auc":
            figure = figure.model_copy(update={"estimate": shown_rate(noise.rate(figure.estimate))})
        yield noise.shown(figure)
    if gain and gain.trained_alone:
        if gain.decision:
            yield Figure(measure="gain", estimate=_gain(gain.decision, noise))
        for index in task_of(study).reported_classes(len(study.classes)):
            each = gain.classes[index]
            yield Figure(measure="gain", of=each.name, estimate=_gain(each, noise))


def _of_outlines_and_numbers(
    results: SiteResults, gain: Gain | None, noise: _Noise
) -> Iterator[Figure]:
    error = estimate_in(results.figures, "mae")
    for figure in (*results.figures, *(gain.gains if gain else ())):
        if not (exact := figure.estimate):
            continue
        if figure.measure in ("coverage", "referral", "false_outlines"):
            yield noise.shown(figure.model_copy(update={"estimate": shown_rate(noise.rate(exact))}))
        elif figure.measure in ("dice", "dice_gain", "mae", "mae_gain"):
            # An error has no upper end, but few patients' reach three times the mean.
            reach = 3 * error.value if error and "mae" in figure.measure else 1
            mean = noise.rate(exact) if figure.measure == "dice" else noise.mean(exact, reach=reach)
            mean = through(mean, lambda value: max(value, 0)) if figure.measure == "mae" else mean
            yield figure.model_copy(update={"estimate": _shown_mean(mean)})


def _shown_mean(mean: Estimate) -> Estimate | None:
    if not (patients := shown_count(mean.patients)):
        return None
    return through(mean, lambda v: float(f"{v:.3g}")).model_copy(update={"patients": patients})


def _gain(gain: ClassGain, noise: _Noise) -> Estimate | None:
    if gain.personalised_less_alone is None or noise.count(gain.patients) < MIN_PATIENTS:
        return None
    difference = noise.mean(gain.personalised_less_alone, gain.patients)
    rounded = through(difference, lambda value: round(value, DIGITS))
    return rounded.model_copy(update={"patients": shown_count(difference.patients) or MIN_PATIENTS})

"""A site's thresholds, and the figures of labelled examples that the model never saw."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedward_client.calibration.site import SiteCalibration
from fedward_client.data.dataset import Example
from fedward_client.evaluation.decisions import figures_of
from fedward_client.evaluation.results import FOLDS
from fedward_client.training.personalisation import Personalisation
from fedward_core.arrays import Flags, Floats, Integers
from fedward_core.study.release import DecisionFigures, Estimate, Figure, Manifest, Thresholds
from fedward_strategies.statistics.conformal import SCORE_EDGES
from fedward_strategies.statistics.decision import ScoredUnits
from fedward_strategies.statistics.histograms import histogram, patient_means
from fedward_strategies.statistics.metrics import patient_auc, patient_rate
from fedward_strategies.tasks.numbers import MAE, ScoredNumbers, reach
from fedward_strategies.tasks.outlines import ScoredOutlines
from fedward_strategies.tasks.scored import Key, Scored

MIN_FOR_A_MEAN = 3


def site_calibration(manifest: Manifest, scored: Scored, *, is_member: bool) -> SiteCalibration:
    return SiteCalibration(
        release=manifest.digest(),
        personalisation=Personalisation().digest(),
        is_member=is_member,
        histograms=scored.histograms().astype(int).tolist(),
        # As with the shared thresholds, none may lie under zero.
        decision=[
            histogram(scores.clip(0), whose, SCORE_EDGES).astype(int).tolist()
            for scores, whose in scored.sides()
        ],
    )


def patient_mean(
    values: Floats, patients: Integers, least: float = -math.inf, most: float = math.inf
) -> Estimate | None:
    """The mean of each patient's mean, with Student's interval. Unknown values are left out."""
    from scipy.special import stdtrit

    known = np.isfinite(values)
    each = patient_means(values[known], patients[known])
    if len(each) < MIN_FOR_A_MEAN:
        return None
    mean, half = each.mean(), stdtrit(len(each) - 1, 0.975) * each.std(ddof=1) / len(each) ** 0.5
    low, high = max(mean - half, least), min(mean + half, most)
    return Estimate(value=mean, low=low, high=high, patients=len(each))


@dataclass(frozen=True)
class Part:
    """Some of a `Scored`'s rows, and thresholds that owe nothing to them."""

    rows: Flags
    thresholds: Thresholds
    decision: Thresholds | None


@dataclass(frozen=True)
class Tested:
    """Labelled examples under a model that never saw them."""

    examples: Sequence[Example]
    scored: Scored
    unfamiliar: Flags
    """For each example."""
    parts: Sequence[Part]

    @classmethod
    def under(
        cls,
        manifest: Manifest,
        calibration: SiteCalibration | None,
        examples: Sequence[Example],
        scored: Scored,
        unfamiliar: Flags,
    ) -> Self:
        """Without a site's `calibration`, under the shared thresholds."""
        rows = np.ones(len(scored.patients), bool)
        return cls(examples, scored, unfamiliar, [_part(rows, manifest, calibration)])

    @classmethod
    def cross_validated(
        cls, manifest: Manifest, examples: Sequence[Example], scored: Scored, unfamiliar: Flags
    ) -> Self:
        """Each tenth of a newcomer's patients, under the thresholds of the other nine."""
        folds = (scored.patients % FOLDS == fold for fold in range(FOLDS))
        parts = [
            _part(held, manifest, site_calibration(manifest, scored.among(~held), is_member=False))
            for held in folds
        ]
        return cls(examples, scored, unfamiliar, parts)

    def figures(self) -> tuple[Figure, ...]:
        scored, doubtful = self.scored, self.scored.doubtful(self.unfamiliar)
        each = [scored.among(p.rows).shares(p.thresholds, doubtful[p.rows]) for p in self.parts]
        found = {
            key: patient_rate(*map(np.concatenate, zip(*(e[key] for e in each), strict=True)))
            for key in scored.keys(scored.study)
        }
        found |= accuracy(scored, self.examples)
        if isinstance(scored, ScoredOutlines):
            found |= self._margin_sizes(scored)
        elif isinstance(scored, ScoredNumbers):
            reaches = sum(
                np.where(p.rows, reach(scored.scale, p.thresholds), 0) for p in self.parts
            )
            found["half_width", ""] = patient_mean(reaches * scored.widening, scored.patients, 0)
        return as_figures(found)

    def decision(self) -> DecisionFigures | None:
        """None without a clinical question or patients."""
        scored, doubtful = self.scored, self.scored.doubtful(self.unfamiliar)
        calls, units = np.zeros(len(doubtful), np.int64), list[ScoredUnits]()
        for part in self.parts:
            if part.decision and len(calls):
                everyone, under_these = scored.calls(part.decision, doubtful)
                calls[part.rows], units = under_these[part.rows], [everyone]
        return figures_of(units[0], calls) if units else None

    def _margin_sizes(self, scored: ScoredOutlines) -> Iterator[tuple[Key, Estimate | None]]:
        sizes = sum(p.rows[:, None] * scored.within_margin(p.thresholds)[1] for p in self.parts)
        for name, each in zip(
            scored.study.classes, np.where(scored.present, sizes, np.nan).T, strict=True
        ):
            yield ("margin_size", name), patient_mean(each, scored.patients, 0)


def _part(rows: Flags, manifest: Manifest, own: SiteCalibration | None) -> Part:
    confidence, shared = manifest.charter.study.confidence, manifest.calibration
    if own is None:
        return Part(
            rows,
            shared.thresholds(confidence),
            shared.decision.thresholds if shared.decision else None,
        )
    decision = own.decision_thresholds(manifest) if shared.decision else None
    return Part(rows, own.thresholds(manifest, confidence), decision)


def accuracy(scored: Scored, examples: Sequence[Example]) -> dict[Key, Estimate | None]:
    """The figures that need no threshold. For outlines, `examples` go row for row."""
    found: dict[Key, Estimate | None] = {}
    if isinstance(scored, ScoredNumbers):
        found[MAE] = patient_mean(scored.errors, scored.patients, 0)
        found["bias", ""] = patient_mean(scored.values - scored.truth, scored.patients)
        if units := scored.question():
            found["auc", ""] = patient_auc(units.log_odds, units.positive, units.patients)
    elif isinstance(scored, ScoredOutlines):
        unit, sizes = pixel_sizes(examples)
        for column, name in enumerate(scored.study.classes):
            shown = scored.present[:, column]
            dice, whose = scored.dice[shown, column], scored.patients[shown]
            gaps = (scored.distance[:, column] * sizes)[shown]
            found["dice", name] = patient_mean(dice, whose, 0, 1)
            found[f"boundary_{unit}", name] = patient_mean(gaps, whose, 0)
            found["missed", name] = patient_rate(dice == 0, whose)
    return found


def as_figures(found: Mapping[Key, Estimate | None]) -> tuple[Figure, ...]:
    """Without those that have no patients."""
    return tuple(Figure(measure=m, of=of, estimate=e) for (m, of), e in found.items() if e)


def losses(scored: Scored) -> Floats:
    """For each row, how wrong the model was. Not a number where that has no meaning."""
    if isinstance(scored, ScoredNumbers):
        return scored.errors
    assert isinstance(scored, ScoredOutlines)
    shown = scored.present.sum(axis=1)
    return np.where(shown, 1 - scored.dice.sum(axis=1) / np.maximum(shown, 1), np.nan)


def pixel_sizes(examples: Sequence[Example]) -> tuple[str, Floats]:
    """The side of each example's prepared pixel: in `mm` if all have a scale, else in `pixels`."""
    shapes = [each.picture.geometry for each in examples]
    across = np.array([(g.crop.x1 - g.crop.x0) / (g.placed.x1 - g.placed.x0) for g in shapes])
    scales = [g.mm_per_pixel[0] for g in shapes if g.mm_per_pixel]
    return ("mm", across * scales) if len(scales) == len(shapes) else ("pixels", across)

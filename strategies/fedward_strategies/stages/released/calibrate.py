"""The calibration round: shared conformal thresholds and baselines, from summed histograms.

It takes two sums, because credibility and set size are measured against what the first gives.
"""

from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import Field

from fedward_core.protocol.messages import Request
from fedward_core.records import Record
from fedward_core.study.config import Study
from fedward_core.study.release import Calibration, Level, Scaling, Thresholds
from fedward_strategies.driver import StudyState, SumResult, request_of
from fedward_strategies.secure_sum.fixed_point import statistics_ring
from fedward_strategies.stages.released import fine_histograms
from fedward_strategies.statistics import conformal
from fedward_strategies.statistics.histograms import BINS

CONFIDENCES = (0.8, 0.9, 0.95, 0.98, 0.99)
"""Released beside the study's own, since a release holds thresholds and not the histograms."""


class CalibrateInputs(Record):
    """What the request of this stage held."""

    temperature: float = Field(gt=0)
    scaling: Scaling


class Calibrated(CalibrateInputs):
    """The inputs of every later step. A site checks each against the release."""

    thresholds: Thresholds
    """At the study's confidence."""
    levels: tuple[Level, ...]
    score_quantiles: tuple[tuple[float, ...], ...]
    unfamiliar_beyond: float

    @classmethod
    def of(cls, calibration: Calibration, study: Study) -> Self:
        return cls(
            temperature=calibration.temperature,
            scaling=calibration.scaling,
            thresholds=calibration.thresholds(study.confidence),
            levels=calibration.levels,
            score_quantiles=calibration.score_quantiles,
            unfamiliar_beyond=calibration.baselines.distance.p99,
        )


class CalibrateStage:
    """The stage `calibrate` under protocol 1."""

    name = "calibrate"
    title = "Calibration round"
    discloses = "histograms of the calibration patients' scores, and baselines for drift"
    rounds = 2

    def __init__(self, study: Study) -> None:
        self._study = study
        self._groups = conformal.group_count(study)
        self.ring = statistics_ring((2 * self._groups + len(fine_histograms.EDGES)) * (BINS + 1))

    def next(self, state: StudyState) -> Request | None:
        if state.calibration is None:
            return request_of(self, state, self._inputs(state))
        if state.calibration.baselines.set_size is None:
            return request_of(self, state, Calibrated.of(state.calibration, self._study), 2)
        return None

    def fold(self, state: StudyState, total: SumResult) -> StudyState:
        histograms = total.decoded().reshape(-1, BINS + 1)
        if first := state.calibration:
            used = histograms[: len(fine_histograms.CONFORMAL_EDGES)]
            whole = fine_histograms.with_conformal(first.baselines, used)
            return replace(state, calibration=first.model_copy(update={"baselines": whole}))
        shared, own, of_measures = np.split(histograms, [self._groups, 2 * self._groups])
        levels = tuple(
            Level(
                confidence=confidence,
                thresholds=fine_histograms.shared_thresholds(shared, self._study, confidence),
                members=fine_histograms.shared_thresholds(own, self._study, confidence),
            )
            for confidence in sorted({*CONFIDENCES, self._study.confidence})
        )
        calibration = Calibration(
            **dict(self._inputs(state)),
            levels=levels,
            baselines=fine_histograms.baselines_from(of_measures),
            score_quantiles=fine_histograms.score_quantiles(shared, self._study),
        )
        return replace(state, calibration=calibration)

    def _inputs(self, state: StudyState) -> CalibrateInputs:
        assert state.scaling is not None, "the scale stage comes first"
        return CalibrateInputs(temperature=state.temperature, scaling=state.scaling)

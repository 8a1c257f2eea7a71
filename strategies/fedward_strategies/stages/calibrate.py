"""The calibration round: shared conformal thresholds and baselines, from summed histograms."""

from dataclasses import replace

import numpy as np
from pydantic import Field

from fedward_core.local import LocalSite
from fedward_core.messages import Request
from fedward_core.records import Record
from fedward_core.release import Calibration, Level, Scaling
from fedward_core.splits import Split
from fedward_core.study import Study
from fedward_strategies import baselines, conformal
from fedward_strategies.driver import State, Total, request_of
from fedward_strategies.histograms import BINS
from fedward_strategies.secure_sum.fixed_point import Part, Vector, statistics_ring

CONFIDENCES = (0.8, 0.9, 0.95, 0.98, 0.99)
"""Released beside the study's own, since a release holds thresholds and not the histograms."""


class CalibrateInputs(Record):
    temperature: float = Field(gt=0)
    scaling: Scaling


class CalibrateStage:
    name = "calibrate"
    rounds = 1

    def __init__(self, study: Study) -> None:
        self._study = study
        self._groups = conformal.group_count(study)
        self.ring = statistics_ring((2 * self._groups + len(baselines.EDGES)) * (BINS + 1))

    def next(self, state: State) -> Request | None:
        return None if state.calibration else request_of(self, state, self._inputs(state))

    def fold(self, state: State, total: Total) -> State:
        histograms = total.decoded().reshape(-1, BINS + 1)
        shared, own, of_measures = np.split(histograms, [self._groups, 2 * self._groups])
        levels = tuple(
            Level(
                confidence=confidence,
                thresholds=conformal.shared_thresholds(shared, self._study, confidence),
                members=conformal.shared_thresholds(own, self._study, confidence),
            )
            for confidence in sorted({*CONFIDENCES, self._study.confidence})
        )
        calibration = Calibration(
            **dict(self._inputs(state)),
            levels=levels,
            baselines=baselines.baselines_from(of_measures),
        )
        return replace(state, calibration=calibration)

    def _inputs(self, state: State) -> CalibrateInputs:
        assert state.scaling is not None, "the scale stage comes first"
        return CalibrateInputs(temperature=state.temperature, scaling=state.scaling)


def calibrate_vector(site: LocalSite, request: Request, study: Study) -> Vector | None:
    inputs = CalibrateInputs.model_validate(request.inputs)
    cases = site.cases(Split.CALIBRATION)
    if not len(cases):
        return None
    outputs = site.outputs(Split.CALIBRATION, inputs.temperature)
    measured = baselines.measures(outputs, inputs.scaling, study.multi_label)
    own_logits = site.own_logits(Split.CALIBRATION, inputs.temperature)
    of_scores = [
        conformal.score_histograms(logits, cases, study) for logits in (outputs.logits, own_logits)
    ]
    of_measures = baselines.measure_histograms(measured, cases.patients)
    return [Part(np.concatenate([*of_scores, of_measures]))]

"""The whole federation's test figures, from which no single site's can be read."""

from dataclasses import replace

from pydantic import Field

from fedward_core.local import LocalSite
from fedward_core.messages import Request
from fedward_core.records import Record
from fedward_core.release import Thresholds
from fedward_core.splits import Split
from fedward_core.study import Study
from fedward_strategies.driver import State, Total, request_of
from fedward_strategies.metrics import evaluation_from, evaluation_length, evaluation_vector
from fedward_strategies.secure_sum.fixed_point import Part, Vector, statistics_ring


class EvaluateInputs(Record):
    temperature: float = Field(gt=0)
    thresholds: Thresholds


class EvaluateStage:
    name = "evaluate"
    rounds = 1

    def __init__(self, study: Study) -> None:
        self.ring = statistics_ring(evaluation_length(study))
        self._confidence = study.confidence

    def next(self, state: State) -> Request | None:
        if state.evaluation or Split.TEST not in state.counts:
            return None
        assert state.calibration is not None, "the calibration round comes first"
        thresholds = state.calibration.thresholds(self._confidence)
        inputs = EvaluateInputs(temperature=state.temperature, thresholds=thresholds)
        return request_of(self, state, inputs)

    def fold(self, state: State, total: Total) -> State:
        return replace(state, evaluation=evaluation_from(total.decoded()))


def evaluate_vector(site: LocalSite, request: Request, study: Study) -> Vector | None:
    inputs = EvaluateInputs.model_validate(request.inputs)
    cases = site.cases(Split.TEST)
    if not len(cases):
        return None
    logits = site.outputs(Split.TEST, inputs.temperature).logits
    return [Part(evaluation_vector(logits, cases, inputs.thresholds, study))]

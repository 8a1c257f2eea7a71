"""The whole federation's test figures, from which no single site's can be read."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fedward_core.charter import MIN_PATIENTS
from fedward_core.local import Cases, Flags, Floats, LocalSite
from fedward_core.messages import Request
from fedward_core.release import Estimate, Evaluation, Thresholds
from fedward_core.splits import Split
from fedward_core.study import Study
from fedward_strategies import metrics, performance
from fedward_strategies.baselines import distances
from fedward_strategies.conformal import SCORE_EDGES, outcome_names, prediction_sets
from fedward_strategies.disclosure import shown_performance, shown_sets
from fedward_strategies.driver import State, Total, request_of
from fedward_strategies.histograms import histogram
from fedward_strategies.secure_sum.fixed_point import Part, Vector, statistics_ring
from fedward_strategies.stages.calibrate import Calibrated


class EvaluateStage:
    name = "evaluate"
    rounds = 1

    def __init__(self, study: Study) -> None:
        self.ring = statistics_ring(sum(part.size for part in _no_tallies(study)))
        self._study = study

    def next(self, state: State) -> Request | None:
        if state.evaluation or Split.TEST not in state.counts:
            return None
        assert state.calibration is not None, "the calibration round comes first"
        return request_of(self, state, Calibrated.of(state.calibration, self._study))

    def fold(self, state: State, total: Total) -> State:
        return replace(state, evaluation=evaluation_from(total.decoded(), self._study))


def evaluate_vector(site: LocalSite, request: Request, study: Study) -> Vector | None:
    inputs = Calibrated.model_validate(request.inputs)
    cases = site.cases(Split.TEST)
    if not len(cases):
        return None
    outputs = site.outputs(Split.TEST, inputs.temperature)
    unfamiliar = distances(outputs.embeddings, inputs.scaling) > inputs.unfamiliar_beyond
    levels = {level.confidence: level.thresholds for level in inputs.levels}
    return [Part(evaluation_vector(outputs.logits, unfamiliar, cases, levels, study))]


def evaluation_vector(
    logits: Floats,
    unfamiliar: Flags,
    cases: Cases,
    levels: Mapping[float, Thresholds],
    study: Study,
) -> Floats:
    return np.concatenate(_tallies(logits, unfamiliar, cases, levels, study), axis=None)


def evaluation_from(total: Floats, study: Study) -> Evaluation:
    like = _no_tallies(study)
    pieces = np.split(total, np.cumsum([part.size for part in like])[:-1])
    of_sets, histograms, *of_answers = (
        piece.reshape(part.shape) for piece, part in zip(pieces, like, strict=True)
    )
    aucs = [_auc(*sides) for sides in histograms]
    answers = performance.AnswerTallies(*of_answers)
    shown = shown_performance(performance.performance_from(answers, aucs, study, MIN_PATIENTS))
    confidences = performance.reported_confidences(study)
    exact = [
        performance.set_result_from(tallies, study, confidence)
        for tallies, confidence in zip(of_sets, confidences, strict=True)
    ]
    levels = [shown_sets(each) for each in exact]
    headline = levels[confidences.index(study.confidence)]
    return Evaluation(
        patients=exact[0].coverage.patients,
        auc=[each.auc and each.auc.value for each in shown.classes],
        coverage=headline.coverage,
        referral=headline.referral,
        set_size=headline.set_size.value,
        performance=shown,
        levels=levels,
    )


def _tallies(
    logits: Floats,
    unfamiliar: Flags,
    cases: Cases,
    levels: Mapping[float, Thresholds],
    study: Study,
) -> list[Floats]:
    """Of the sets at each reported confidence; two histograms a class; and of the answers."""
    multi_label = study.multi_label
    of_sets = [
        performance.set_tallies(
            prediction_sets(logits, levels[confidence], multi_label), unfamiliar, cases, multi_label
        )
        for confidence in performance.reported_confidences(study)
    ]
    by_class = zip(metrics.evidence(logits, multi_label).T, cases.truth.T, strict=True)
    histograms = [
        [histogram(values[side], cases.patients[side], SCORE_EDGES) for side in (truth, ~truth)]
        for values, truth in by_class
    ]
    of_answers = performance.answer_tallies(logits, cases, multi_label)
    return [np.array(of_sets), np.array(histograms), *of_answers]


def _no_tallies(study: Study) -> list[Floats]:
    """Of nobody. Their shapes are the vector's layout."""
    logits = np.zeros((0, len(study.classes)))
    nobody = Cases(np.zeros(0, np.int64), logits.astype(bool))
    always_in = (None,) * len(outcome_names(study))
    levels = dict.fromkeys(performance.reported_confidences(study), always_in)
    return _tallies(logits, np.zeros(0, bool), nobody, levels, study)


def _auc(positive: Floats, negative: Floats) -> Estimate | None:
    curve = metrics.roc_curve(positive[:-1], negative[:-1])
    return curve and metrics.auc_estimate(metrics.area(curve), int(positive[-1]), int(negative[-1]))

"""The whole federation's test figures, from which no single site's can be read."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fedward_core.arrays import Flags, Floats
from fedward_core.protocol.messages import Request
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.config import Study
from fedward_core.study.release import Estimate, Evaluation, Thresholds
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels
from fedward_strategies.driver import StudyState, SumResult, request_of
from fedward_strategies.secure_sum.fixed_point import statistics_ring
from fedward_strategies.stages.released.calibrate import Calibrated
from fedward_strategies.statistics import metrics, performance
from fedward_strategies.statistics.conformal import SCORE_EDGES, outcome_names, prediction_sets
from fedward_strategies.statistics.histograms import histogram
from fedward_strategies.statistics.small_counts import shown_performance, shown_sets
from fedward_strategies.statistics.task import task_of


class EvaluateStage:
    """The stage `evaluate` under protocol 1."""

    name = "evaluate"
    title = "Evaluating"
    discloses = "histograms and tallies of the model's results on the test patients"
    rounds = 1

    def __init__(self, study: Study, confidences: Sequence[float]) -> None:
        self._confidences = confidences
        self.ring = statistics_ring(sum(part.size for part in _no_tallies(study, confidences)))
        self._study = study

    def next(self, state: StudyState) -> Request | None:
        if state.evaluation or Split.TEST not in state.counts:
            return None
        assert state.calibration is not None, "the calibration round comes first"
        return request_of(self, state, Calibrated.of(state.calibration, self._study))

    def fold(self, state: StudyState, total: SumResult) -> StudyState:
        return replace(
            state, evaluation=evaluation_from(total.decoded(), self._study, self._confidences)
        )


def evaluation_from(total: Floats, study: Study, confidences: Sequence[float]) -> Evaluation:
    like = _no_tallies(study, confidences)
    pieces = np.split(total, np.cumsum([part.size for part in like])[:-1])
    of_sets, histograms, *of_answers = (
        piece.reshape(part.shape) for piece, part in zip(pieces, like, strict=True)
    )
    aucs = [_auc(*sides) for sides in histograms]
    answers = performance.AnswerTallies(*of_answers)
    shown = shown_performance(performance.performance_from(answers, aucs, study, MIN_PATIENTS))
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
    cases: Labels,
    levels: Mapping[float, Thresholds],
    study: Study,
) -> list[Floats]:
    """Of the sets at each reported confidence; two histograms a class; and of the answers."""
    task = task_of(study)
    of_sets = [
        performance.set_tallies(
            prediction_sets(logits, levels[confidence], task), unfamiliar, cases, task
        )
        for confidence in levels
    ]
    by_class = zip(task.log_odds(logits).T, cases.truth.T, strict=True)
    histograms = [
        [histogram(values[side], cases.patients[side], SCORE_EDGES) for side in (truth, ~truth)]
        for values, truth in by_class
    ]
    of_answers = performance.answer_tallies(logits, cases, task)
    return [np.array(of_sets), np.array(histograms), *of_answers]


def _no_tallies(study: Study, confidences: Sequence[float]) -> list[Floats]:
    """Of nobody. Their shapes are the vector's layout."""
    logits = np.zeros((0, len(study.classes)))
    nobody = Labels(np.zeros(0, np.int64), logits.astype(bool))
    always_in = (None,) * len(outcome_names(study))
    levels = dict.fromkeys(confidences, always_in)
    return _tallies(logits, np.zeros(0, bool), nobody, levels, study)


def _auc(positive: Floats, negative: Floats) -> Estimate | None:
    curve = metrics.roc_curve(positive[:-1], negative[:-1])
    return curve and metrics.auc_estimate(metrics.area(curve), int(positive[-1]), int(negative[-1]))

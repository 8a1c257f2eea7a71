"""The whole federation's test figures from one noisy sum, and whether the model is fit to use."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fedward_core.arrays import Flags, Floats
from fedward_core.protocol.messages import Request
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.config import Study
from fedward_core.study.release import (
    Calibration,
    DecisionFigures,
    Estimate,
    Evaluation,
    Thresholds,
)
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels
from fedward_core.training.site import SiteScorer
from fedward_strategies.driver import StudyState, SumResult, request_of
from fedward_strategies.secure_sum.fixed_point import statistics_ring
from fedward_strategies.statistics import decision, fitness, performance, small_counts
from fedward_strategies.statistics.baselines import unfamiliar_among
from fedward_strategies.statistics.conformal import outcome_names, prediction_sets
from fedward_strategies.statistics.histograms import UNIT
from fedward_strategies.statistics.metrics import auc_estimate, auc_from
from fedward_strategies.statistics.noise import Contribution, Exact, Privacy
from fedward_strategies.statistics.randomised_response import unbiased
from fedward_strategies.statistics.task import task_of

NOISE = 0.6
"""Of each tally, in patients."""
_FITNESS_PART = 0.3
"""Of the stage's share of `epsilon`, for the few numbers that say whether the model is fit."""


class Tallies(NamedTuple):
    """A site's test results, in patients. They add up over sites."""

    sets: Floats
    rates: Floats
    confusions: Floats
    reliability: Floats
    concordances: Floats
    decisions: Floats


class EvaluateStage:
    """Sums tallies of the shared model's answers, under the shared thresholds."""

    name = "evaluate"
    title = "Evaluating"
    discloses = "tallies of the model's results on the test patients"
    rounds = 1

    def __init__(self, study: Study, privacy: Privacy, confidences: Sequence[float]) -> None:
        self._study, self._privacy, self._confidences = study, privacy, confidences
        classes = len(study.classes)
        nobody = Labels(np.zeros(0, np.int64), np.zeros((0, classes), bool))
        always_in = [(None,) * len(outcome_names(study))] * len(confidences)
        self._like = self._tallies(
            np.zeros((0, classes)), np.zeros(0, bool), nobody, always_in, (None, None)
        )
        self.ring = statistics_ring(sum(part.size for part in self._like), fraction_bits=12)
        # No patient adds more than one to a tally, or more than one to a whole table.
        like, questions = self._like, task_of(study).questions(classes)
        squared = like.sets.size + like.rates.size + questions + 3 + like.concordances.size + 3
        usual = NOISE * math.sqrt(math.sqrt(questions))
        self._deviation = privacy.deviation(self.name, usual, math.sqrt(squared), 1 - _FITNESS_PART)
        reach = math.sqrt(2 * len(fitness.judged_rows(study)))
        self._of_fitness = privacy.deviation(self.name, usual, reach, _FITNESS_PART)

    def next(self, state: StudyState) -> Request | None:
        is_due = Split.TEST in state.counts and not state.sums_of(self.name)
        return request_of(self, state) if is_due else None

    def fold(self, state: StudyState, total: SumResult) -> StudyState:
        pieces = np.split(total.decoded(), np.cumsum([part.size for part in self._like])[:-1])
        tallies = Tallies(
            *(p.reshape(each.shape) for p, each in zip(pieces, self._like, strict=True))
        )
        noise = self._privacy.in_sum(self._deviation)
        evaluation = self._evaluation(tallies, noise)
        reasons = (
            *fitness.no_better_than_chance(self._standard_scores(state, tallies.concordances)),
            *fitness.broken_promises(evaluation.coverage, evaluation.decision, self._study),
        )
        return replace(state.after_sum(self.name), evaluation=evaluation, unfit_reasons=reasons)

    def contribution(self, site: SiteScorer, state: StudyState) -> Contribution | None:
        labels, calibration = site.cases(Split.TEST), state.calibration
        if not len(labels) and not self._study.epsilon:
            return None
        assert isinstance(calibration, Calibration), "the calibration round comes first"
        outputs = site.outputs(Split.TEST, calibration.temperature)
        unfamiliar = unfamiliar_among(outputs, calibration)
        levels = [calibration.thresholds(confidence) for confidence in self._confidences]
        of_question = calibration.decision.thresholds if calibration.decision else (None, None)

        def tally(labels: Labels) -> Floats:
            tallies = self._tallies(outputs.logits, unfamiliar, labels, levels, of_question)
            return np.concatenate(tallies, axis=None)

        deviations = Tallies(*(np.full(each.shape, self._deviation) for each in self._like))
        deviations.concordances[list(fitness.judged_rows(self._study))] = self._of_fitness
        return [Exact(unbiased(tally, labels), np.concatenate(deviations, axis=None))]

    def _standard_scores(self, state: StudyState, test: Floats) -> list[tuple[str, float, float]]:
        """Calibration patients count too, but less where `epsilon` drowns theirs in noise."""
        calibration, (earlier,) = (np.asarray(each, float) for each in state.memory)
        noise = self._privacy.in_sum(self._of_fitness)
        share = min(noise * noise / (earlier * earlier), 1) if self._privacy.mu and earlier else 1
        both = math.sqrt(noise * noise + share * earlier * share * earlier)
        return fitness.standard_scores(
            share * calibration, test, both, self._study, self._privacy.widening
        )

    def _tallies(
        self,
        logits: Floats,
        unfamiliar: Flags,
        labels: Labels,
        levels: Sequence[Thresholds],
        of_question: Thresholds,
    ) -> Tallies:
        study, task = self._study, task_of(self._study)
        sets = np.array(
            [
                performance.set_tallies(
                    prediction_sets(logits, each, task), unfamiliar, labels, task
                )
                for each in levels
            ]
        )
        # A set's size is the one tally to which a patient could add more than one.
        sets[:, performance.SET_SIZE, 0] /= task.max_set_size(len(study.classes))
        answers, decisions = performance.answer_tallies(logits, labels, task), np.zeros(0)
        if study.positive:
            units = decision.ScoredUnits.of(logits, labels, study)
            doubtful = decision.any_in_unit(unfamiliar, units.of_example)
            calls = decision.decided(units.log_odds, of_question, doubtful)
            decisions = decision.decision_tallies(calls, units.positive, units.patients)
        return Tallies(
            sets / (UNIT, 1),
            answers.rates / (UNIT, 1),
            answers.confusions / UNIT,
            answers.reliability / UNIT,
            fitness.concordances(logits, labels, study),
            decisions,
        )

    def _evaluation(self, tallies: Tallies, noise: float) -> Evaluation:
        study, rates = self._study, _possible_rates(tallies.rates)
        sets = _possible_rates(tallies.sets)
        # The overall rates are all of the same patients, whose number they give many times over.
        overall = tallies.sets[:, : performance.OVERALL_RATES]
        patients = max(round(math.fsum(overall[..., 1].ravel()) / overall[..., 1].size), 1)
        sets[:, : performance.OVERALL_RATES, 0] = UNIT * overall[..., 0].clip(0, patients)
        sets[:, : performance.OVERALL_RATES, 1] = patients
        sets[:, performance.SET_SIZE, 0] *= task_of(study).max_set_size(len(study.classes))
        reliability = np.where(tallies.reliability[:, :1] > 2 * noise, tallies.reliability, 0)
        reliability = reliability.clip(0, reliability[:, :1])
        answers = performance.AnswerTallies(
            rates, UNIT * tallies.confusions.clip(0), UNIT * reliability
        )
        aucs = [
            _auc(each, *rate[:2, 1])
            for each, rate in zip(tallies.concordances, rates, strict=False)
        ]
        shown = small_counts.shown_performance(
            performance.performance_from(answers, aucs, study, MIN_PATIENTS)
        )
        levels = [
            small_counts.shown_sets(performance.set_result_from(each, study, confidence))
            for each, confidence in zip(sets, self._confidences, strict=True)
        ]
        headline, question = levels[self._confidences.index(study.confidence)], None
        if study.positive:
            question = summed_decision(tallies.decisions, tallies.concordances[-1])
        evaluation = Evaluation(
            patients=patients,
            auc=[each.auc and each.auc.value for each in shown.classes],
            coverage=headline.coverage,
            referral=headline.referral,
            set_size=headline.set_size.value,
            performance=shown,
            levels=levels,
            decision=question,
        )
        return small_counts.widened(evaluation, noise, self._privacy.widening)


def summed_decision(tallies: Floats, concordance: Floats) -> DecisionFigures:
    """What a release may show of the clinical question."""
    negatives, positives = (math.fsum(side) for side in tallies[0].clip(0))
    auc = _auc(concordance, positives, negatives)
    return small_counts.shown_decision(decision.decision_figures(tallies, auc))


def _possible_rates(noisy: Floats) -> Floats:
    """From (..., 2) noisy totals and patients to what `performance` reads."""
    patients = np.rint(noisy[..., 1]).clip(0)
    return np.stack([UNIT * noisy[..., 0].clip(0, patients), patients], axis=-1)


def _auc(concordance: Floats, positives: float, negatives: float) -> Estimate | None:
    """The sites' own AUCs, averaged. A model that only tells sites apart gets no credit."""
    excess, weight = concordance.tolist()
    if min(weight, positives, negatives) < 1:
        return None
    return auc_estimate(auc_from(excess, weight), round(positives), round(negatives))

"""The calibration round: shared conformal thresholds and baselines, from noisy histograms.

The first sum is coarse. The second cuts each histogram into even parts, and the third is fine only
near the thresholds. The last has the baselines that depend on those thresholds.
"""

import math
from dataclasses import replace

import numpy as np

from fedward_core.arrays import Floats, Integers
from fedward_core.errors import FedwardError
from fedward_core.protocol.messages import Request
from fedward_core.study.config import Study
from fedward_core.study.release import Baselines, Calibration, DecisionLevel, Level
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels
from fedward_core.training.site import SiteScorer
from fedward_strategies.driver import StudyState, SumResult, request_of
from fedward_strategies.secure_sum.fixed_point import statistics_ring
from fedward_strategies.statistics import baselines, conformal, decision, fitness
from fedward_strategies.statistics.coarse import EDGES, IMPOSSIBLE, LENGTH, Histogram, counted
from fedward_strategies.statistics.histograms import grid
from fedward_strategies.statistics.noise import DRAWN_SHARE, Contribution, Exact, Privacy
from fedward_strategies.statistics.randomised_response import unbiased
from fedward_strategies.statistics.task import task_of

CONFIDENCES = (0.8, 0.9, 0.95, 0.98, 0.99)
"""Released beside the study's own, since a release holds thresholds and not the histograms."""
NOISE = 0.7
"""Of each count, in patients."""
COARSE, EVEN, UPPER, CONFORMAL = range(4)
_PARTS = (0.15, 0.2, 0.55, 0.1)
"""Of the stage's share of `epsilon`, for each sum."""
_SCORE_EDGES = grid(0.3 * np.sinh(np.linspace(-5, 5, EDGES)))
_MEASURE_EDGES = {
    "uncertainty": grid(np.geomspace(1e-8, 0.25, EDGES)),
    "entropy": grid(np.geomspace(1e-3, 5, EDGES)),
    "distance": grid(np.geomspace(0.3, 6, EDGES)),
}
_CONFORMAL_EDGES = {
    "credibility": grid(np.linspace(0, 1, EDGES)),
    # Means over findings lie from 0 to 2, and other sizes are whole.
    "set_size": grid(np.append(np.linspace(0, 2, EDGES - 6), [3, 4, 5, 7, 10, 20])),
}


class CalibrateStage:
    """Sums histograms of scores under the shared model, then under members' own, then of measures.

    `StudyState.memory` holds the sums so far.
    """

    name = "calibrate"
    title = "Calibration round"
    discloses = "coarse histograms of the calibration patients' scores, and baselines for drift"
    rounds = 4

    def __init__(self, study: Study, privacy: Privacy) -> None:
        self._study, self._privacy = study, privacy
        self._groups = conformal.group_count(study)
        self._confidences = [study.confidence] * self._groups
        self._confidences += decision.confidences(study) if study.positive else ()
        # A personal head depends on all of a site's patients, so `epsilon` cannot cover its scores.
        self._versions = 1 if study.epsilon or study.task != "classification" else 2
        self._scores = self._versions * len(self._confidences)
        self._concordances = 2 * (len(study.classes) + 1)
        self.ring = statistics_ring(self._length(COARSE), fraction_bits=12)

    def next(self, state: StudyState) -> Request | None:
        if (done := self._done(state)) == self.rounds:
            return None
        ring = statistics_ring(self._length(done), fraction_bits=12)
        return request_of(self, state, None, done + 1, ring)

    def fold(self, state: StudyState, total: SumResult) -> StudyState:
        done = self._done(state)
        sums = (*(state.memory if done else ()), total.decoded())
        state = replace(state.after_sum(self.name), memory=sums)
        most = state.counts[Split.CALIBRATION].patients + IMPOSSIBLE * state.count_noise + 1
        # Correcting for drawn labels takes a share of the draws away again, even from an empty bin.
        correction = math.sqrt(DRAWN_SHARE * most) * self._privacy.randomises_labels
        if not all(each.is_possible(most, correction) for each in self._histograms(state, done)):
            raise FedwardError(
                "The calibration round's sum holds histograms that no patients could give, so a "
                "site's software is faulty or dishonest.",
                "Have every site install fedward again, and launch a new study.",
            )
        if done == UPPER:
            return replace(state, calibration=self._calibration(state))
        return self._finished(state) if done == CONFORMAL else state

    def contribution(self, site: SiteScorer, state: StudyState) -> Contribution | None:
        study, labels, done = self._study, site.cases(Split.CALIBRATION), self._done(state)
        if not len(labels) and not study.epsilon:
            return None
        assert state.scaling is not None, "the scale stage comes first"
        task, outputs = task_of(study), site.outputs(Split.CALIBRATION, state.temperature)
        versions = []
        if done == CONFORMAL:
            assert state.calibration is not None
            thresholds = state.calibration.thresholds(study.confidence)
            quantiles = state.calibration.score_quantiles
            measured = baselines.conformal_measures(outputs.logits, thresholds, quantiles, task)
        else:
            measured = baselines.measures(outputs, state.scaling, task)
            versions.append(outputs.logits)
            if self._versions > 1:
                versions.append(site.own_logits(Split.CALIBRATION, state.temperature))
        edges = self._edges(state, done)

        def tally(labels: Labels) -> Floats:
            series: list[tuple[Floats, Integers]] = []
            for logits in versions:
                series += conformal.true_scores(logits, labels, study)
                if study.positive:
                    series += decision.ScoredUnits.of(logits, labels, study).true_scores()
            series += [(values, labels.patients) for values in measured.values()]
            rows = [counted(*each, own) for each, own in zip(series, edges, strict=True)]
            if done == CONFORMAL:
                rows.append(fitness.concordances(outputs.logits, labels, study).ravel())
            return np.concatenate(rows)

        return [Exact(unbiased(tally, labels), self._deviation(done))]

    def _calibration(self, state: StudyState) -> Calibration:
        assert state.scaling is not None, "the scale stage comes first"
        even, upper = self._histograms(state, EVEN), self._histograms(state, UPPER)
        count, groups = len(self._confidences), task_of(self._study).outcome_groups(self._study)
        shared = upper[:count]

        def members(row: int, confidence: float) -> float | None:
            return upper[count + row].threshold(confidence) if self._versions > 1 else None

        levels = [
            Level(
                confidence=confidence,
                thresholds=[shared[group].threshold(confidence) for group in groups],
                members=[members(group, confidence) for group in groups],
            )
            for confidence in sorted({*CONFIDENCES, self._study.confidence})
        ]
        asked = list(enumerate(self._confidences))[self._groups :]
        measures = dict(
            zip(
                _MEASURE_EDGES,
                zip(even[self._scores :], upper[self._scores :], strict=True),
                strict=True,
            )
        )
        found = {
            name: whole.baseline(*tail.at((0.95, 0.99))) for name, (whole, tail) in measures.items()
        }
        median, high = measures["distance"][0].at((0.5, 0.9))
        limit = baselines.unfamiliar_beyond(median, high)
        found["distance"] = found["distance"].model_copy(update={"p99": limit})
        return Calibration(
            temperature=state.temperature,
            scaling=state.scaling,
            levels=levels,
            baselines=Baselines(patients=max(round(even[-1].patients), 1), **found),
            score_quantiles=[even[group].cuts() for group in groups],
            decision=DecisionLevel(
                thresholds=[shared[row].threshold(confidence) for row, confidence in asked],
                members=[members(row, confidence) for row, confidence in asked],
            )
            if asked
            else None,
        )

    def _finished(self, state: StudyState) -> StudyState:
        assert state.calibration is not None
        named = zip(_CONFORMAL_EDGES, self._histograms(state, CONFORMAL), strict=True)
        found = {name: each.baseline(*each.at((0.95, 0.99))) for name, each in named}
        whole = state.calibration.baselines.model_copy(update=found)
        skill = np.asarray(state.memory[-1][-self._concordances :], float).reshape(-1, 2)
        noise = self._privacy.in_sum(self._deviation(CONFORMAL))
        scores = fitness.standard_scores(
            skill, np.zeros_like(skill), noise, self._study, self._privacy.widening
        )
        return replace(
            state,
            calibration=state.calibration.model_copy(update={"baselines": whole}),
            memory=(skill, np.array([noise])),
            unfit_reasons=tuple(fitness.no_better_than_chance(scores)),
        )

    def _edges(self, state: StudyState, which: int) -> list[Floats]:
        if which == COARSE:
            return [*[_SCORE_EDGES] * self._scores, *_MEASURE_EDGES.values()]
        if which == CONFORMAL:
            return list(_CONFORMAL_EDGES.values())
        before = self._histograms(state, which - 1)
        if which == EVEN:
            return [each.even_edges() for each in before]
        wanted = self._confidences * self._versions + [0.95] * len(_MEASURE_EDGES)
        return [each.upper_edges(at) for each, at in zip(before, wanted, strict=True)]

    def _histograms(self, state: StudyState, which: int) -> list[Histogram]:
        edges, noise = self._edges(state, which), self._privacy.in_sum(self._deviation(which))
        rows = np.asarray(state.memory[which][: len(edges) * LENGTH], float).reshape(-1, LENGTH)
        return [
            Histogram(e, row[:-1], float(row[-1]), noise)
            for e, row in zip(edges, rows, strict=True)
        ]

    def _length(self, which: int) -> int:
        if which == CONFORMAL:
            return len(_CONFORMAL_EDGES) * LENGTH + self._concordances
        return (self._scores + len(_MEASURE_EDGES)) * LENGTH

    def _deviation(self, which: int) -> float:
        """A patient adds at most one to a histogram's bins, and one to its count."""
        whole, further = self._length(which) // LENGTH, 0
        if which == CONFORMAL:
            whole, further = len(_CONFORMAL_EDGES), self._concordances
        questions = task_of(self._study).questions(len(self._study.classes))
        usual = NOISE * math.sqrt(math.sqrt(questions))
        return self._privacy.deviation(
            self.name, usual, math.sqrt(2 * whole + further), _PARTS[which]
        )

    def _done(self, state: StudyState) -> int:
        return len(state.sums_of(self.name))

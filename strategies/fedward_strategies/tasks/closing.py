"""Calibration and evaluation for any task whose results are `Scored`."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fedward_core.arrays import Flags, Floats, Integers
from fedward_core.protocol.messages import Request
from fedward_core.study.config import Study
from fedward_core.study.release import Calibration, DecisionFigures, Estimate, Evaluation, Figure
from fedward_core.study.splits import Split
from fedward_core.training.data import Outputs
from fedward_strategies.driver import StudyState, SumResult, request_of
from fedward_strategies.secure_sum.fixed_point import statistics_ring
from fedward_strategies.stages.calibrate import CONFORMAL, EVEN, UPPER, CalibrateStage
from fedward_strategies.stages.evaluate import NOISE, EvaluateStage, summed_decision
from fedward_strategies.statistics import baselines, decision, fitness, small_counts
from fedward_strategies.statistics.coarse import EDGES, counted
from fedward_strategies.statistics.conformal import SCORE_EDGES
from fedward_strategies.statistics.histograms import UNIT, grid
from fedward_strategies.statistics.metrics import wilson
from fedward_strategies.statistics.noise import Contribution, Exact, Privacy
from fedward_strategies.statistics.performance import through
from fedward_strategies.statistics.task import task_of
from fedward_strategies.tasks.numbers import ERROR_CLIP, MAE
from fedward_strategies.tasks.scored import COVERAGE, REFERRAL, Scored, short_coverage

FARTHEST_ERROR = 2.5
"""As a multiple of the error that 85% of patients stay within."""


def coarsened(fine: Floats, edges: Floats) -> Floats:
    """As `coarse.counted` gives it, with each fine bin's weight at the bin's upper edge."""
    places = np.searchsorted(edges, np.append(SCORE_EDGES, np.inf))
    return np.append(np.bincount(places, fine[:-1] / UNIT, EDGES + 1), fine[-1])


class TaskCalibrateStage(CalibrateStage):
    """The calibration round without personal heads. Its last sum holds only the model's skill."""

    def __init__(self, study: Study, privacy: Privacy, kind: type[Scored]) -> None:
        super().__init__(study, privacy)
        self._kind = kind

    def contribution_of(
        self, state: StudyState, scored: Scored, outputs: Outputs, patients: Integers
    ) -> Contribution:
        """`outputs` and `patients` are of the calibration examples."""
        assert state.scaling is not None, "the scale stage comes first"
        if (done := self._done(state)) == CONFORMAL:
            return [Exact(scored.skill().ravel(), self._deviation(done))]
        edges = iter(self._edges(state, done))
        measured = baselines.measures(outputs, state.scaling, task_of(self._study))
        series = [*scored.sides(), *((values, patients) for values in measured.values())]
        rows = [coarsened(fine, next(edges)) for fine in scored.histograms()]
        rows += [counted(values, whose, next(edges)) for values, whose in series]
        return [Exact(np.concatenate(rows), self._deviation(done))]

    def _finished(self, state: StudyState) -> StudyState:
        skill = np.asarray(state.memory[-1], float).reshape(-1, 2)
        noise = self._privacy.in_sum(self._deviation(CONFORMAL))
        reasons = self._kind.lack_of_skill(skill, np.zeros_like(skill), noise, self._study)
        return replace(state, memory=(skill, np.array([noise])), unfit_reasons=tuple(reasons))

    def _edges(self, state: StudyState, which: int) -> list[Floats]:
        if which == CONFORMAL:
            return []
        edges = super()._edges(state, which)
        if which == UPPER and self._study.positive:
            # No value lies further on the wrong side than its error. All patients' errors place
            # these edges far better than the few noisy counts of one side do. They start at zero,
            # so that no answer contradicts its own value.
            (usual,) = self._histograms(state, EVEN)[0].at([0.85])
            edges[1:3] = [grid(np.linspace(0, FARTHEST_ERROR * max(usual, 0.01), EDGES))] * 2
        return edges

    def _length(self, which: int) -> int:
        return self._concordances if which == CONFORMAL else super()._length(which)


class TaskEvaluateStage:
    """Sums tallies of the shared model's results, under the shared thresholds."""

    name, title, discloses = EvaluateStage.name, EvaluateStage.title, EvaluateStage.discloses
    rounds = 1

    def __init__(
        self,
        study: Study,
        privacy: Privacy,
        kind: type[Scored],
        spread_in: Callable[[StudyState], float],
    ) -> None:
        """`spread_in` gives the unit of an error."""
        self._study, self._privacy, self._kind, self._spread_in = study, privacy, kind, spread_in
        self._keys = kind.keys(study)
        decisions = math.prod(decision.TALLIES) * bool(study.positive)
        self._lengths = (2 * len(self._keys), 2 * (len(study.classes) + 1), decisions)
        self.ring = statistics_ring(sum(self._lengths), fraction_bits=12)
        self._deviation = privacy.deviation(self.name, NOISE, 0)

    def next(self, state: StudyState) -> Request | None:
        is_due = Split.TEST in state.counts and not state.sums_of(self.name)
        return request_of(self, state) if is_due else None

    def contribution(
        self, calibration: Calibration, scored: Scored, unfamiliar: Flags
    ) -> Contribution:
        doubtful = scored.doubtful(unfamiliar)
        shares = scored.shares(calibration.thresholds(self._study.confidence), doubtful)
        tallies = [*(shares[key].tally() for key in self._keys), scored.skill()]
        if calibration.decision:
            units, calls = scored.calls(calibration.decision.thresholds, doubtful)
            tallies.append(decision.decision_tallies(calls, units.positive, units.patients))
        return [Exact(np.concatenate(tallies, axis=None), self._deviation)]

    def fold(self, state: StudyState, total: SumResult) -> StudyState:
        pairs, skill, decisions = np.split(total.decoded(), np.cumsum(self._lengths)[:-1])
        skill, noise = skill.reshape(-1, 2), self._privacy.in_sum(self._deviation)
        rates = dict(zip(self._keys, map(_rate, pairs.reshape(-1, 2).tolist()), strict=True))
        shown = {key: small_counts.widened(_shown(rate), noise) for key, rate in rates.items()}
        if error := shown.get(MAE):
            unit = ERROR_CLIP * self._spread_in(state)
            shown[MAE] = through(error, lambda share: float(grid(np.array([share * unit]))[0]))
        question: DecisionFigures | None = None
        if self._study.positive:
            summed = summed_decision(decisions.reshape(decision.TALLIES), skill[-1])
            question = small_counts.widened(summed, noise)
        figures = [Figure(measure=m, of=of, estimate=each) for (m, of), each in shown.items()]
        evaluation = Evaluation(
            patients=rates[REFERRAL].patients,
            coverage=shown[COVERAGE] or _UNKNOWN,
            referral=shown[REFERRAL] or _UNKNOWN,
            decision=question,
            figures=figures,
        )
        before, (earlier_noise,) = (np.asarray(each, float) for each in state.memory)
        both = math.sqrt(noise * noise + earlier_noise * earlier_noise)
        reasons = (
            *self._kind.lack_of_skill(before, skill, both, self._study),
            *short_coverage(figures, self._study),
            *fitness.broken_promises(None, question, self._study),
        )
        return replace(state.after_sum(self.name), evaluation=evaluation, unfit_reasons=reasons)


_UNKNOWN = Estimate(value=0.5, low=0, high=1, patients=0)


def _rate(tally: list[float]) -> Estimate:
    good, bad = (max(each, 0) for each in tally)
    return wilson(good / max(good + bad, 1e-9), max(round(good + bad), 1))


def _shown(rate: Estimate) -> Estimate | None:
    """Wilson's interval holds for any mean of values from 0 to 1, and errs on the wide side."""
    patients = small_counts.shown_count(rate.patients)
    if patients is None:
        return None
    return through(wilson(rate.value, patients), lambda value: round(value, small_counts.DIGITS))

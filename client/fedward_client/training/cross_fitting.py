"""What a frozen backbone's heads would say of training patients who had never trained them."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from fedward_core.arrays import Floats, Integers
from fedward_core.study.splits import Split
from fedward_core.training.weights import Weights
from fedward_strategies.driver import GlobalWeights, StudyState
from fedward_strategies.recipes import plan_of
from fedward_strategies.stages.descent import EVIDENCE, FIRST, HeadStage
from fedward_strategies.stages.first_head import FIRST_HEAD, FirstHeadStage
from fedward_strategies.statistics.noise import NO_NOISE

if TYPE_CHECKING:
    from fedward_client.training.learner import Learner


class CrossFitting:
    """Leaves each fold out of the descents that made the learner's model."""

    def __init__(self, learner: "Learner") -> None:
        self._learner = learner
        self._shifts: dict[tuple[str, bool], Floats] = {}
        self._first_changes: Floats | None = None

    def shift(self, state: StudyState, *, alone: bool) -> Floats:
        """The change in each training example's logits. `alone`: by no other patient's data."""
        learner = self._learner
        if (key := (learner.model.digest, alone)) not in self._shifts:
            descent, first = state.descents[HeadStage.name], self._first_head_changes(state)
            stage = plan_of(learner.study, learner.network.layout, NO_NOISE).head_stage()
            problem = stage.problem_at(learner, state)
            start = None if first is None else stage.widened(first)
            self._shifts[key] = (
                -problem.own_part(descent)
                if alone
                else problem.left_out(descent, self._folds(), start)
            )[:, : len(learner.study.classes)]
        return self._shifts[key]

    def evidence_by_fold(self, state: StudyState) -> Iterator[tuple[Integers, Weights]]:
        """Each fold's rows, and where a first head that never saw them points, if there is one."""
        if (changes := self._first_head_changes(state)) is None:
            return
        learner, folds, layout = self._learner, self._folds(), self._learner.network.layout
        stage = FirstHeadStage(learner.study, layout, NO_NOISE)
        for fold, head in enumerate(state.descents[FIRST].coefficients + changes):
            yield np.flatnonzero(folds == fold), stage.evidence(layout.split(learner.weights), head)

    def _first_head_changes(self, state: StudyState) -> Floats | None:
        learner, model, layout = self._learner, self._learner.model, self._learner.network.layout
        if not (FIRST in state.descents and learner.study.is_cross_fitted):
            return None
        if self._first_changes is None and layout.split(model.weights)[EVIDENCE].any():
            # It read the features of the model that had no first head yet, which are stored.
            before = model.weights.copy()
            for name in (FIRST_HEAD, EVIDENCE):
                layout.split(before)[name][:] = 0
            try:
                learner.use(GlobalWeights.of(before))
                problem = FirstHeadStage(learner.study, layout, NO_NOISE).problem_at(learner, state)
            finally:
                learner.use(model)
                learner.loaded_network()
            self._first_changes = problem.without_folds(state.descents[FIRST], self._folds())
        return self._first_changes

    def _folds(self) -> Integers:
        return self._learner.true_cases(Split.TRAIN).patients % self._learner.study.folds

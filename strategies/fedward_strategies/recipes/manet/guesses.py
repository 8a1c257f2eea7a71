"""The head's descent, in which unlabelled patients add gradients against their pseudo-labels."""

import numpy as np

from fedward_core.arrays import Flags, Floats
from fedward_core.study.splits import Split
from fedward_core.training.site import LocalSite
from fedward_strategies.driver import StudyState
from fedward_strategies.recipes.manet.options import Options
from fedward_strategies.stages.descent import HeadStage
from fedward_strategies.statistics.descent import LocalProblem
from fedward_strategies.statistics.task import adjustment

ALL_TRAINING = "pictures"
"""The group of all training examples, with a label or without."""


class GuessingHeadStage(HeadStage):
    """Each step guesses afresh, under the shared coefficients of that step."""

    discloses = (
        "the sum of this site's training patients' gradients, with a label or without, each "
        "clipped, and the loss"
    )

    def patients(self, state: StudyState) -> int:
        weight, count = self._unlabelled(state)
        return self.labelled(state) + round(weight * count)

    def labelled(self, state: StudyState) -> int:
        return super().patients(state)

    def problem_at(self, site: LocalSite, state: StudyState) -> LocalProblem:
        labels, weight = site.cases(Split.TRAIN), self._unlabelled(state)[0]
        if not (weight and site.unlabelled()):
            return super().problem_at(site, state)
        priors, count = adjustment(labels, self._study), len(labels)
        patients = site.training_patients()
        # A patient with a label weighs one already, and a fold must leave all of them out.
        is_new = ~np.isin(patients[count:], patients[:count])
        whose = np.append(labels.patients, np.where(is_new, patients[count:] + count, -1))
        shares = np.append(np.ones(count), weight * is_new)

        def residuals(logits: Floats) -> Floats:
            truth = labels.truth.reshape(count, *[1] * (logits.ndim - 2), len(priors))
            guessed = self.guessed_residuals(logits[count:], is_new)
            return np.concatenate([self.residuals(logits[:count], truth, priors), guessed])

        inputs = self.scaled(site.standardised(site.training_features()))
        return LocalProblem(inputs, whose, residuals, self.clip, True, shares)

    def guessed_residuals(self, logits: Floats, counted: Flags) -> Floats:
        """Zero where no answer reaches the threshold. `logits` are (n, ..., classes).

        As with labels, the logits are adjusted by the guesses' own frequencies at the site.
        Otherwise the commonest guess would be learnt most, and then be guessed still more.
        """
        task, flat = self._task, logits.reshape(-1, logits.shape[-1])
        reached = np.exp(task.log_probabilities(flat)) >= Options.of(self._study).threshold
        answers = task.present(reached).reshape(logits.shape)
        sure = np.reshape(task.by_question(reached).any(axis=2), (*logits.shape[:-1], -1))
        present, absent = ((side & sure)[counted].sum(axis=0) + 1 for side in (answers, ~answers))
        return sure * self.residuals(logits, answers, task.priors_from(present, absent))

    def _unlabelled(self, state: StudyState) -> tuple[float, int]:
        """What one unlabelled patient weighs, which is never over one, and how many there are."""
        options, everyone = Options.of(self._study), state.groups.get(ALL_TRAINING)
        count = max(everyone.patients - self.labelled(state), 0) if everyone else 0
        together = self.labelled(state) * options.unlabelled_weight / options.labelled_weight
        return min(together / max(count, 1), 1), count

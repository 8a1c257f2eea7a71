"""`manet` at a site, which may have few labels or none."""

from collections.abc import Sequence

from fedward_core.protocol.messages import Request
from fedward_core.study.splits import Split
from fedward_core.training.data import Sample
from fedward_core.training.site import TrainingJob
from fedward_strategies.driver import StudyState
from fedward_strategies.recipes.base import site
from fedward_strategies.recipes.manet.guesses import ALL_TRAINING, GuessingHeadStage
from fedward_strategies.recipes.manet.model import Network
from fedward_strategies.recipes.manet.options import Options
from fedward_strategies.recipes.manet.plan import MixedInputs
from fedward_strategies.recipes.manet.semi_supervised import Round
from fedward_strategies.recipes.manet.targets import Targets
from fedward_strategies.stages.descent import HeadStage
from fedward_strategies.statistics.noise import Contribution
from fedward_strategies.statistics.task import task_of


class SiteRecipe(site.SiteRecipe[Network]):
    """Works out a site's vector for each stage of `manet`."""

    def group(self, name: str) -> Sequence[Sample]:
        if name != ALL_TRAINING:
            return super().group(name)
        return [*self.site.samples(Split.TRAIN), *self.site.unlabelled()]

    def descend(self, stage: HeadStage, state: StudyState) -> Contribution | None:
        options = Options.of(self.study)
        if len(self.site.cases(Split.TRAIN)) or not isinstance(stage, GuessingHeadStage):
            return super().descend(stage, state)
        if not (stage.patients(state) > stage.labelled(state) and self.site.unlabelled()):
            return None
        problem = self.problem_of(stage, state)
        logits = problem.logits(stage.descent(state).point)
        # Zeros would count towards the cohort, and yet hide nobody's gradient.
        if not Targets.guessed(logits, options.threshold, task_of(self.study)).teach:
            return None
        return stage.contribution(state, problem, 0)

    def training_contribution(
        self, request: Request, job: TrainingJob | None = None, patients: float | None = None
    ) -> Contribution | None:
        inputs, labelled = MixedInputs.model_validate(request.inputs), self.site.cases(Split.TRAIN)
        everyone = len({each.patient for each in self.group(ALL_TRAINING)})
        have = labelled.patient_count, everyone - labelled.patient_count
        if not (share := inputs.share(*have, Options.of(self.study))):
            return None
        this_round = Round(self.site, self.study, request.step.round)
        # Zeros would count towards the cohort, and yet hide nobody's update.
        if not (len(labelled) or this_round.guesses.teach):
            return None
        weight = share * inputs.training_examples
        return super().training_contribution(request, this_round.job(), weight)

"""The standard recipe at a site: its loss, and its exact contribution to each sum."""

from collections.abc import Sequence
from typing import Generic, TypeVar, cast

import numpy as np
from torch import Tensor

from fedward_core.protocol.messages import Code, Refusal, Request
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels, Sample
from fedward_core.training.site import LocalSite, Loss, TrainingJob
from fedward_strategies.consortium.continuing import CompareStage
from fedward_strategies.driver import Stage, StudyState
from fedward_strategies.nn.network import Network
from fedward_strategies.nn.task import TENSOR_TASKS
from fedward_strategies.recipes.base.patches import patches_of
from fedward_strategies.recipes.base.plan import Plan
from fedward_strategies.stages.agreement import AgreementStage
from fedward_strategies.stages.calibrate import CalibrateStage
from fedward_strategies.stages.count import CountStage
from fedward_strategies.stages.descent import HeadStage
from fedward_strategies.stages.evaluate import EvaluateStage
from fedward_strategies.stages.locate import OUTLINED, LocateStage, Patches
from fedward_strategies.stages.moments import ScaleStage, StandardiseStage
from fedward_strategies.stages.temperature import TemperatureStage
from fedward_strategies.stages.train import TrainStage, train_contribution
from fedward_strategies.stages.train_part import part_contribution
from fedward_strategies.statistics.descent import LocalProblem
from fedward_strategies.statistics.noise import Contribution
from fedward_strategies.statistics.task import Task, task_of

N = TypeVar("N", bound=Network)

MAX_AGREEMENT_EXAMPLES = 2000


class SiteRecipe(Generic[N]):
    """Works out a site's part of each sum. A recipe's subclass answers its own stages."""

    def __init__(self, site: LocalSite, plan: Plan, stages: Sequence[Stage]) -> None:
        self.site, self.study, self.layout = site, plan.study, plan.layout
        self.privacy = plan.privacy
        self.stages = {stage.name: stage for stage in stages}
        self._patches: list[Patches] | None = None
        self._problem: LocalProblem | None = None
        self._problem_stage: HeadStage | None = None

    def network(self) -> N:
        """The recipe's own network, under the model that the current request names."""
        return cast(N, self.site.loaded_network())

    def contribution(self, request: Request, state: StudyState) -> Contribution | None:
        """Before its noise. None if the site has no data for the stage."""
        site, stage = self.site, self.stages.get(request.step.stage)
        if isinstance(stage, LocateStage):
            return self._locate(stage, state)
        if isinstance(stage, HeadStage):
            return self.descend(stage, state)
        self._patches = self._problem = None
        match stage:
            case CountStage():
                return stage.contribution(site, self.group)
            case AgreementStage():
                training = site.cases(Split.TRAIN)
                rows = np.arange(0, len(training), len(training) // MAX_AGREEMENT_EXAMPLES + 1)
                features = site.features(Split.TRAIN)[rows, : stage.width]
                return stage.contribution(state, features, training.among(rows))
            case StandardiseStage():
                features = site.training_features()[:, stage.columns]
                return stage.contribution(state, features, site.training_patients())
            case TrainStage():
                return self.training_contribution(request)
            case ScaleStage():
                embeddings = site.features(Split.TRAIN)[:, -self.layout.embedding_width :]
                return stage.contribution(state, embeddings, site.cases(Split.TRAIN).patients)
            case TemperatureStage():
                return stage.contribution(site)
            case CalibrateStage() | EvaluateStage() | CompareStage():
                return stage.contribution(site, state)
        raise Refusal(Code.OUTSIDE_PLAN, f"The recipe has no stage '{request.step.stage}'.")

    def group(self, name: str) -> Sequence[Sample]:
        """The site's part of one of `Plan.groups`."""
        if name == OUTLINED:
            return [each for each in self.site.samples(Split.TRAIN) if each.outline]
        raise Refusal(Code.OUTSIDE_PLAN, f"The recipe counts no group '{name[:32]}'.")

    def training_contribution(
        self, request: Request, job: TrainingJob | None = None, patients: float | None = None
    ) -> Contribution | None:
        known = self.study, self.layout, self.privacy
        return train_contribution(self.site, request, *known, self.loss(), job, patients)

    def part_contribution(self, request: Request, job: TrainingJob) -> Contribution | None:
        return part_contribution(self.site, request, self.study, self.layout, self.privacy, job)

    def loss(self) -> Loss:
        return balanced_loss(self.site.cases(Split.TRAIN), task_of(self.study))

    def _locate(self, stage: LocateStage, state: StudyState) -> Contribution | None:
        if not (outlined := self.group(OUTLINED)) and not self.study.epsilon:
            return None
        if self._patches is None:
            drawn, patches = stage.drawn(state, outlined), []
            for done, samples in enumerate(drawn):
                self.site.progress("Reading outlines", done, len(drawn))
                patches.append(patches_of(self.site, samples))
            self._patches = patches
        return stage.contribution_for(state, self._patches)

    def descend(self, stage: HeadStage, state: StudyState) -> Contribution | None:
        if not len(labels := self.site.cases(Split.TRAIN)) and not self.study.epsilon:
            return None
        problem = self.problem_of(stage, state)
        return stage.contribution(state, problem, stage.loss(state, problem, labels))

    def problem_of(self, stage: HeadStage, state: StudyState) -> LocalProblem:
        """It serves all the stage's steps."""
        if not self._problem or self._problem_stage is not stage:
            self._problem, self._problem_stage = stage.problem_at(self.site, state), stage
        return self._problem


def balanced_loss(labels: Labels, task: Task) -> Loss:
    priors = task.log_priors(labels)

    def loss(logits: Tensor, targets: Tensor) -> Tensor:
        return TENSOR_TASKS[task].losses(logits + logits.new_tensor(priors), targets).mean()

    return loss

"""A site's part in a sweep: one learner, and so one set of features, serves every setting."""

from collections.abc import Sequence
from typing import Any

from fedward_client.training.learner import Learner
from fedward_core.protocol.messages import Request
from fedward_strategies.consortium.plan import plan_of_setting
from fedward_strategies.consortium.sweep import ScoreStage, SettingStage, chosen_study
from fedward_strategies.driver import Stage, StudyState
from fedward_strategies.recipes import site_recipe_of
from fedward_strategies.recipes.base.plan import Plan
from fedward_strategies.recipes.base.site import SiteRecipe
from fedward_strategies.statistics.noise import Contribution


class SweepingRecipe:
    """Answers a sweep's own stages, if any, and passes every other to the study's recipe."""

    def __init__(self, learner: Learner, plan: Plan, stages: Sequence[Stage]) -> None:
        self._learner, self._plan = learner, plan
        self._stages = {stage.name: stage for stage in stages}
        self._recipe = site_recipe_of(learner, plan, stages)
        self._training: tuple[Stage, SiteRecipe[Any]] | None = None

    def follow(self, state: StudyState) -> None:
        """Put the learner on the study's model, and on the chosen setting once there is one."""
        self._learner.follow(state)
        if state.sweep:
            self._learner.study = chosen_study(self._plan.study, state.sweep)

    def contribution(self, request: Request, state: StudyState) -> Contribution | None:
        learner, stage = self._learner, self._stages.get(request.step.stage)
        if not isinstance(stage, SettingStage | ScoreStage):
            self._training = None
            self.follow(state)
            return self._recipe.contribution(request, state)
        trained, own = (
            stage.trained if isinstance(stage, ScoreStage) else stage,
            state.setting or state,
        )
        learner.follow(own)
        learner.take_setting(trained.study, trained.name)
        if isinstance(stage, ScoreStage):
            return stage.contribution(learner)
        if not self._training or self._training[0] is not stage:
            plan = plan_of_setting(self._plan, stage.study)
            self._training = stage, site_recipe_of(learner, plan, [stage.inner])
        asked = stage.inner.next(own)
        assert asked is not None, "the site's replay has led to this request"
        return self._training[1].contribution(asked, own)

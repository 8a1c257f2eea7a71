"""How `start_from`, `sweep` and a census change a recipe's stages."""

from collections.abc import Iterator

from fedward_core.errors import InputError
from fedward_core.study.config import Study
from fedward_core.study.splits import Split
from fedward_strategies.consortium import sweep
from fedward_strategies.consortium.census import CensusStage
from fedward_strategies.consortium.continuing import (
    CompareStage,
    ContinuedHeadStage,
    ReleaseTestStage,
)
from fedward_strategies.driver import Stage
from fedward_strategies.recipes.base.plan import Plan
from fedward_strategies.stages.count import CountStage

PLAIN_RECIPES = ("standard", "mlicp")
"""Those whose model is made by the stage `train` alone."""


def consortium_faults(study: Study) -> Iterator[str]:
    """Each with what to write instead."""
    asked = [f"'{key}'" for key in ("start_from", "sweep", "census") if getattr(study, key)]
    if asked and study.task != "classification":
        yield f"{asked[0]} is for classification, and this study's task is {study.task}"
        return
    if not study.rounds and not study.start_from:
        yield "'rounds: 0' tests a release: name it in 'start_from', or train for a round or more"
    if study.recipe not in PLAIN_RECIPES:
        if study.backbone:
            yield f"the recipe {study.recipe} takes a timm name as its 'model'"
        if study.sweep:
            yield f"the recipe {study.recipe} trains in several stages, and takes no 'sweep'"
        if study.start_from and study.rounds:
            yield f"a release of {study.recipe} can be tested, but not trained on: set 'rounds: 0'"
    if study.start_from and study.is_cross_fitted:
        yield "patients who shaped a release cannot calibrate after it: leave out 'folds'"
    if study.start_from and study.compare_alone:
        yield "the comparison is with the release in 'start_from': leave out 'compare_alone'"
    if study.sweep:
        yield from sweep.sweep_faults(study)


def consortium_stages(plan: Plan, min_cohort: int) -> list[Stage]:
    """For any study but a recalibration. An ordinary one gets its recipe's stages as they are."""
    study, privacy = plan.study, plan.privacy
    if faults := list(consortium_faults(study)):
        raise InputError(f"The study cannot run: {'; '.join(faults)}.", "Correct the study file.")
    if study.census:
        return [CensusStage(study, privacy)]
    if not study.rounds:
        confidences = plan.options.reported_confidences(study)
        count = CountStage(study, privacy, min_cohort, [Split.TEST])
        return [count, ReleaseTestStage(study, privacy, confidences)]
    stages: list[Stage] = []
    for stage in plan.stages(min_cohort):
        if isinstance(stage, CountStage) and study.sweep:
            stage.needed = [*stage.needed, Split.VALIDATION]
        if stage.name == "train" and (study.sweep or study.start_from):
            stages += _swept(plan) if study.sweep else [_training(plan)]
        # A starting release's head reads the features that its own lesion finder gives.
        elif not (study.start_from and stage.name == "locate"):
            stages.append(stage)
    # Under `epsilon` the evaluation has spent all that the test patients may give.
    if study.start_from and not study.epsilon:
        stages.append(CompareStage(study, privacy))
    return stages


def plan_of_setting(plan: Plan, setting: Study) -> Plan:
    privacy = sweep.privacy_of_each(plan.privacy, len(sweep.settings_of(plan.study)))
    return type(plan)(setting, plan.layout, plan.options, privacy)


def _swept(plan: Plan) -> Iterator[Stage]:
    for index, setting in enumerate(sweep.settings_of(plan.study)):
        trained = sweep.SettingStage(index, setting, _training(plan_of_setting(plan, setting)))
        yield from (trained, sweep.ScoreStage(trained, plan.study, plan.privacy))


def _training(plan: Plan) -> Stage:
    if plan.study.start_from and plan.study.folds:
        return ContinuedHeadStage(plan.study, plan.layout, plan.privacy)
    return next(stage for stage in plan.training_stages() if stage.name == "train")

"""The base network, one more for each image set, and then the SVM."""

from fedward_strategies.driver import Stage
from fedward_strategies.recipes.base import plan
from fedward_strategies.recipes.fusion import released
from fedward_strategies.recipes.fusion.options import IMAGE_SETS, Options
from fedward_strategies.recipes.fusion.svm import JoinedMomentsStage, SvmHeadStage, SvmStage
from fedward_strategies.stages.train_part import TrainPartStage

_FURTHER = "the change that this site's patients make to the network for {} images, and the loss"


class Plan(plan.Plan):
    """The base network, a network for each kind of explanation image, and then the SVM."""

    def head_stage(self) -> SvmHeadStage:
        return SvmHeadStage(self.study, self.layout, self.privacy)

    def training_stages(self) -> list[Stage]:
        study, layout, options = self.study, self.layout, Options.of(self.study)
        rounds = options.further_rounds or study.rounds
        stages = super().training_stages()
        if study.folds:
            return stages
        stages += [
            TrainPartStage(
                name,
                rounds,
                study,
                layout,
                title=f"Training on {kind} images",
                discloses=_FURTHER.format(kind),
            )
            for name, kind in zip(IMAGE_SETS, ("Guided Grad-CAM", "saliency"), strict=True)
        ]
        if options.has_svm and self.is_released:
            stages += [released.MomentsStage(study, layout), released.SvmStage(study, layout)]
        elif options.has_svm:
            stages += [kind(study, layout, self.privacy) for kind in (JoinedMomentsStage, SvmStage)]
        return stages

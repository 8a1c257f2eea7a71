"""The base network, one more for each image set, and then the SVM."""

from collections.abc import Mapping
from typing import ClassVar

from fedward_core.recipes.fusion import IMAGE_SETS, Options
from fedward_strategies.driver import Stage
from fedward_strategies.recipes.fusion.svm import MomentsStage, SvmStage
from fedward_strategies.recipes.standard import plan
from fedward_strategies.stages.train_part import TrainPartStage

_FURTHER = "the change that this site's patients make to the network for {} images, and the loss"


class Plan(plan.Plan):
    SUMMED: ClassVar[Mapping[str, str]] = {
        **plan.Plan.SUMMED,
        "guided": _FURTHER.format("Guided Grad-CAM"),
        "saliency": _FURTHER.format("saliency"),
        "moments": "the mean and spread of the three networks' features for the training images",
        "svm": "the SVM's loss on the training images, and its gradient, a sum of their features",
    }

    def fitting(self) -> list[Stage]:
        study, layout, options = self.study, self.layout, Options.of(self.study)
        rounds = options.further_rounds or study.rounds
        stages = super().fitting()
        stages += [TrainPartStage(name, rounds, study, layout) for name in IMAGE_SETS]
        if options.has_svm:
            stages += [MomentsStage(study, layout), SvmStage(study, layout)]
        return stages

"""The standard recipe's stages, which the others build on. NumPy only, as an audit has no more."""

from collections.abc import Mapping
from typing import ClassVar

from fedward_core.study import Study
from fedward_core.weights import Layout
from fedward_strategies.driver import Stage
from fedward_strategies.stages.calibrate import CalibrateStage
from fedward_strategies.stages.count import CountStage
from fedward_strategies.stages.evaluate import EvaluateStage
from fedward_strategies.stages.private_train import PrivateTrainStage
from fedward_strategies.stages.scale import ScaleStage
from fedward_strategies.stages.train import TrainStage


class Plan:
    SUMMED: ClassVar[Mapping[str, str]] = {
        "count": "how many patients and images there are in each split, and patients in each class",
        "train": "the change that this site's patients make to the weights, and the losses",
        "scale": "validation losses, and the mean and spread of the network's features",
        "calibrate": "histograms of the calibration patients' scores, and baselines for drift",
        "evaluate": "histograms and tallies of the model's results on the test patients",
    }
    """What leaves a site in each stage, as the site is told before it approves."""

    def __init__(self, study: Study, layout: Layout) -> None:
        self.study = study
        self.layout = layout

    def stages(self, min_cohort: int, trains: bool = True) -> list[Stage]:
        """A recalibration does not train, and has its scales from its base."""
        return [
            CountStage(self.study, min_cohort, trains, self.groups() if trains else ()),
            *([*self.fitting(), ScaleStage(self.layout)] if trains else []),
            CalibrateStage(self.study),
            EvaluateStage(self.study),
        ]

    def groups(self) -> tuple[str, ...]:
        """Sets of training examples that are counted beside the splits, for `State.groups`."""
        return ()

    def fitting(self) -> list[Stage]:
        """The stages that make the model. One of them is called `train`."""
        kind = PrivateTrainStage if self.study.epsilon else TrainStage
        return [kind(self.study, self.layout)]

    def diagnosing(self) -> list[Stage]:
        """As much of `fitting` as the logits depend on."""
        return self.fitting()

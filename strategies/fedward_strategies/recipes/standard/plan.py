"""The standard recipe's stages. NumPy only, so that an audit needs no PyTorch."""

from fedward_core.study import Study
from fedward_core.weights import Layout
from fedward_strategies.driver import Stage
from fedward_strategies.stages.calibrate import CalibrateStage
from fedward_strategies.stages.count import CountStage
from fedward_strategies.stages.evaluate import EvaluateStage
from fedward_strategies.stages.private_train import PrivateTrainStage
from fedward_strategies.stages.scale import ScaleStage
from fedward_strategies.stages.train import TrainStage


def stages(study: Study, layout: Layout, min_cohort: int, trains: bool = True) -> list[Stage]:
    """A recalibration does not train, and has its scales from its base."""
    return [
        CountStage(study, min_cohort, trains),
        *([training_stage(study, layout), ScaleStage(layout)] if trains else []),
        CalibrateStage(study),
        EvaluateStage(study),
    ]


def training_stage(study: Study, layout: Layout) -> Stage:
    return PrivateTrainStage(study, layout) if study.epsilon else TrainStage(study, layout)

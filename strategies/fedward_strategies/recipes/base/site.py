"""The standard recipe at a site: its loss, and the vector for each request."""

from collections.abc import Sequence
from typing import Generic, TypeVar, cast

from torch import Tensor

from fedward_core.arrays import Flags
from fedward_core.protocol.messages import Code, Refusal, Request
from fedward_core.study.config import Study
from fedward_core.study.splits import Split
from fedward_core.training.data import Sample
from fedward_core.training.site import LocalSite, Loss
from fedward_core.training.weights import Layout
from fedward_strategies.nn.network import Network
from fedward_strategies.nn.task import TENSOR_TASKS
from fedward_strategies.recipes.base.options import RecipeOptions
from fedward_strategies.secure_sum.fixed_point import Vector
from fedward_strategies.stages import calibrate, count, evaluate, private_train, scale, train
from fedward_strategies.statistics.task import Task, task_of

N = TypeVar("N", bound=Network)


class SiteRecipe(Generic[N]):
    """Works out a site's vector for each request. A recipe's subclass answers its own stages."""

    def __init__(
        self, site: LocalSite, study: Study, layout: Layout, options: RecipeOptions
    ) -> None:
        self._confidences = options.reported_confidences(study)
        self.site = site
        self.study = study
        self.layout = layout

    def network(self) -> N:
        """The recipe's own network, under the model that the current request names."""
        return cast(N, self.site.loaded_network())

    def vector(self, request: Request) -> Vector | None:
        """None if the site has no data for the stage."""
        site, study = self.site, self.study
        match request.step.stage:
            case count.CountStage.name:
                return count.count_vector(site, request, self.group)
            case train.TrainStage.name:
                return self.training_vector(request)
            case scale.ScaleStage.name:
                return scale.scale_vector(site, request, study)
            case calibrate.CalibrateStage.name:
                return calibrate.calibrate_vector(site, request, study)
            case evaluate.EvaluateStage.name:
                return evaluate.evaluate_vector(site, request, study, self._confidences)
        raise Refusal(Code.OUTSIDE_PLAN, f"The recipe has no stage '{request.step.stage}'.")

    def group(self, name: str) -> Sequence[Sample]:
        """The site's part of one of `Plan.groups`."""
        raise Refusal(Code.OUTSIDE_PLAN, f"The recipe counts no group '{name[:32]}'.")

    def training_vector(self, request: Request) -> Vector | None:
        if self.study.epsilon:
            return private_train.private_vector(self.site, self.study)
        return train.train_vector(self.site, request, self.study, self.layout, self.loss())

    def loss(self) -> Loss:
        return balanced_loss(self.site.cases(Split.TRAIN).truth, task_of(self.study))


def balanced_loss(truth: Flags, task: Task) -> Loss:
    priors = task.log_priors(truth)

    def loss(logits: Tensor, targets: Tensor) -> Tensor:
        return TENSOR_TASKS[task].losses(logits + logits.new_tensor(priors), targets).mean()

    return loss

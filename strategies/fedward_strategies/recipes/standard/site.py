"""The standard recipe at a site: its loss, and the vector for each request."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional

from fedward_core.local import Flags, LocalSite, Loss, Sample
from fedward_core.messages import Code, Refusal, Request
from fedward_core.splits import Split
from fedward_core.study import Study
from fedward_core.weights import Layout
from fedward_strategies.balance import log_priors
from fedward_strategies.secure_sum.fixed_point import Vector
from fedward_strategies.stages import calibrate, count, evaluate, private_train, scale, train


class Vectors:
    """A recipe's subclass answers its own stages, and leaves the rest to this."""

    def __init__(self, site: LocalSite, study: Study, layout: Layout) -> None:
        self.site = site
        self.study = study
        self.layout = layout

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
                return evaluate.evaluate_vector(site, request, study)
        raise Refusal(Code.OUTSIDE_PLAN, f"The recipe has no stage '{request.step.stage}'.")

    def group(self, name: str) -> Sequence[Sample]:
        """The site's part of one of `Plan.groups`."""
        raise Refusal(Code.OUTSIDE_PLAN, f"The recipe counts no group '{name[:32]}'.")

    def training_vector(self, request: Request) -> Vector | None:
        if self.study.epsilon:
            return private_train.private_vector(self.site, self.study)
        return train.train_vector(self.site, request, self.study, self.layout, self.loss())

    def loss(self) -> Loss:
        return balanced_loss(self.site.cases(Split.TRAIN).truth, self.study.multi_label)


def balanced_loss(truth: Flags, multi_label: bool) -> Loss:
    priors = log_priors(truth, multi_label)

    def loss(logits: Tensor, targets: Tensor) -> Tensor:
        adjusted = logits + logits.new_tensor(priors)
        if multi_label:
            return functional.binary_cross_entropy_with_logits(adjusted, targets)
        return functional.cross_entropy(adjusted, targets)

    return loss

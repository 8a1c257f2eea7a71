"""The standard recipe at a site: its loss, and the vector for each request."""

from torch import Tensor
from torch.nn import functional

from fedward_core.charter import Charter
from fedward_core.local import Flags, LocalSite, Loss
from fedward_core.messages import Code, Refusal, Request
from fedward_core.splits import Split
from fedward_core.study import Study
from fedward_core.weights import Layout
from fedward_strategies.balance import log_priors
from fedward_strategies.secure_sum.fixed_point import Vector
from fedward_strategies.stages import calibrate, count, evaluate, private_train, scale, train


def vector(site: LocalSite, charter: Charter, request: Request) -> Vector | None:
    """None if the site has no data for the stage."""
    study = charter.study
    match request.step.stage:
        case count.CountStage.name:
            return count.count_vector(site)
        case train.TrainStage.name:
            return training_vector(site, request, study, charter.layout)
        case scale.ScaleStage.name:
            return scale.scale_vector(site, request, study)
        case calibrate.CalibrateStage.name:
            return calibrate.calibrate_vector(site, request, study)
        case evaluate.EvaluateStage.name:
            return evaluate.evaluate_vector(site, request, study)
    raise Refusal(Code.OUTSIDE_PLAN, f"The recipe has no stage '{request.step.stage}'.")


def training_vector(
    site: LocalSite, request: Request, study: Study, layout: Layout
) -> Vector | None:
    if study.epsilon:
        return private_train.private_vector(site, study)
    loss = balanced_loss(site.cases(Split.TRAIN).truth, study.multi_label)
    return train.train_vector(site, request, study, layout, loss)


def balanced_loss(truth: Flags, multi_label: bool) -> Loss:
    priors = log_priors(truth, multi_label)

    def loss(logits: Tensor, targets: Tensor) -> Tensor:
        adjusted = logits + logits.new_tensor(priors)
        if multi_label:
            return functional.binary_cross_entropy_with_logits(adjusted, targets)
        return functional.cross_entropy(adjusted, targets)

    return loss

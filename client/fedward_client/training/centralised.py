"""A recipe's training by plain sums in one process, as a yardstick. Nothing is sent or received."""

from collections.abc import Sequence

import numpy as np

from fedward_client.training.learner import Learner
from fedward_core.arrays import Floats
from fedward_core.protocol.messages import Request
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.config import Study
from fedward_core.study.splits import Split
from fedward_core.training.data import Sample
from fedward_strategies.driver import Count, GlobalWeights, StudyState, SumResult, drive
from fedward_strategies.recipes import plan_of, site_recipe_of
from fedward_strategies.secure_sum.fixed_point import encode


def alone_logits(learner: Learner, initial: GlobalWeights) -> Floats:
    """For the learner's test examples. It needs training examples, and ends on another model."""
    # A strategy reconciles sites, and noise hides patients from them. Here there are none.
    plain: dict[str, object] = {"strategy": "fedavg", "strategy_options": {}, "epsilon": None}
    fit([learner], learner.study.model_copy(update=plain), initial, logits_only=True)
    return learner.outputs(Split.TEST).logits


def fit(
    learners: Sequence[Learner], study: Study, initial: GlobalWeights, *, logits_only: bool = False
) -> StudyState:
    """Run the stages that make the model, and leave every learner on the result."""
    layout = learners[0].network.layout
    plan, sites = plan_of(study, layout), [site_recipe_of(each, study, layout) for each in learners]

    def use(model: GlobalWeights) -> None:
        for learner in learners:
            learner.use(model)

    def source(request: Request, state: StudyState) -> SumResult:
        use(state.model)
        words = [encode(request.ring, v) for site in sites if (v := site.vector(request))]
        return SumResult(request.ring, np.sum(words, axis=0, dtype=words[0].dtype))

    use(initial)
    counts = {Split.TRAIN: _count([each.samples(Split.TRAIN) for each in learners])}
    validation = _count([each.samples(Split.VALIDATION) for each in learners])
    if validation.patients >= MIN_PATIENTS:
        counts[Split.VALIDATION] = validation
    groups = {name: _count([site.group(name) for site in sites]) for name in plan.groups()}
    groups = {name: count for name, count in groups.items() if count.examples}
    stages = plan.classifier_stages() if logits_only else plan.training_stages()
    state = drive(stages, StudyState(initial, counts, groups), source)
    use(state.model)
    return state


def _count(by_site: Sequence[Sequence[Sample]]) -> Count:
    patients = sum(len({each.patient for each in samples}) for samples in by_site)
    return Count(sum(map(bool, by_site)), patients, sum(map(len, by_site)))

"""A recipe's training by plain sums in one process, for comparison. Nothing is sent or received."""

from collections.abc import Sequence

import numpy as np

from fedward_client.training.learner import Learner
from fedward_core.arrays import Floats
from fedward_core.protocol.messages import Request
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.config import Study
from fedward_core.study.splits import Split
from fedward_core.training.data import Sample
from fedward_strategies.driver import Count, GlobalWeights, Stage, StudyState, SumResult, drive
from fedward_strategies.recipes import plan_of, site_recipe_of
from fedward_strategies.recipes.base.plan import Plan
from fedward_strategies.secure_sum.fixed_point import Part, encode
from fedward_strategies.statistics.noise import NO_NOISE, Noise


def alone_logits(learner: Learner, initial: GlobalWeights) -> Floats:
    """For the learner's test examples."""
    train_alone(learner, initial)
    return learner.outputs(Split.TEST).logits


def train_alone(learner: Learner, initial: GlobalWeights) -> None:
    """It needs training examples, and leaves the learner on another model."""
    # A strategy reconciles sites, and noise hides patients from them. Here there are none.
    plain: dict[str, object] = {"strategy": "fedavg", "strategy_options": {}, "epsilon": None}
    randomised, learner.randomised = learner.randomised, None
    try:
        fit([learner], learner.study.model_copy(update=plain), initial, logits_only=True)
    finally:
        learner.randomised = randomised


def fit(
    learners: Sequence[Learner], study: Study, initial: GlobalWeights, *, logits_only: bool = False
) -> StudyState:
    """Run the stages that make the model, without noise, and leave every learner on the result."""
    plan = plan_of(study, learners[0].network.layout, NO_NOISE)
    for learner in learners:
        learner.use(initial)
    counts = {Split.TRAIN: _count([each.samples(Split.TRAIN) for each in learners])}
    validation = _count([each.samples(Split.VALIDATION) for each in learners])
    if validation.patients >= MIN_PATIENTS:
        counts[Split.VALIDATION] = validation
    sites = [site_recipe_of(each, plan, []) for each in learners]
    groups = {name: _count([site.group(name) for site in sites]) for name in plan.groups()}
    state = StudyState(initial, counts, {name: n for name, n in groups.items() if n.patients})
    stages = plan.classifier_stages() if logits_only else plan.training_stages()
    return run_stages(learners, plan, stages, state)


def run_stages(
    learners: Sequence[Learner],
    plan: Plan,
    stages: Sequence[Stage],
    state: StudyState,
    noises: Sequence[Noise] = (),
) -> StudyState:
    """`noises` has each learner's, if the plan has any."""
    sites = [site_recipe_of(each, plan, stages) for each in learners]

    def source(request: Request, state: StudyState) -> SumResult:
        words = []
        for number, (learner, site) in enumerate(zip(learners, sites, strict=True)):
            learner.follow(state)
            if (exact := site.contribution(request, state)) is not None:
                plain = [Part(each.values, each.share) for each in exact]
                vector = noises[number].added(exact, request.digest()) if noises else plain
                words.append(encode(request.ring, vector))
        return SumResult(request.ring, np.sum(words, axis=0, dtype=words[0].dtype))

    state = drive(stages, state, source)
    for learner in learners:
        learner.follow(state)
    return state


def _count(by_site: Sequence[Sequence[Sample]]) -> Count:
    patients = sum(len({each.patient for each in samples}) for samples in by_site)
    return Count(sum(map(bool, by_site)), patients, patients)

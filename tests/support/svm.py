"""Fits the fusion recipe's SVM to features that are already extracted, with plain sums."""

from types import SimpleNamespace

import numpy as np
import torch

from fedward_core.study.config import Study
from fedward_core.study.splits import Split
from fedward_strategies.driver import Count, GlobalWeights, StudyState, SumResult, drive
from fedward_strategies.recipes import network_of, plan_of, site_recipe_of
from fedward_strategies.secure_sum.fixed_point import Part, encode
from fedward_strategies.statistics.noise import NO_NOISE


def svm_fitted(study: Study, sites, absent=lambda step: (), clip=None):
    """A network whose SVM alone is fitted, to each site's `features` and `cases`, and the state.

    `absent` gives the numbers of the sites that miss a step, or None to abandon it.
    """
    torch.manual_seed(study.seed)
    network = network_of(study)
    plan = plan_of(study, network.layout, NO_NOISE)
    stages = plan.training_stages()[-2:]
    stages[-1].clip = clip or stages[-1].clip
    views = (
        SimpleNamespace(features=site.features, cases=site.cases, loaded_network=lambda: network)
        for site in sites
    )
    recipes = [site_recipe_of(view, plan, stages) for view in views]

    def source(request, state):
        if (away := absent(request.step)) is None:
            return None
        if request.step.round == 1 or state.abandoned:
            network.write_weights(state.model.weights)
        present = (each for number, each in enumerate(recipes) if number not in away)
        exact = (each.contribution(request, state) for each in present)
        words = [encode(request.ring, [Part(part.values) for part in each]) for each in exact]
        total = np.sum(words, axis=0, dtype=words[0].dtype)
        return SumResult(request.ring, total, tuple(map(str, away)))

    patients = sum(site.cases(Split.TRAIN).patient_count for site in sites)
    counts = {Split.TRAIN: Count(len(sites), patients, patients)}
    state = drive(stages, StudyState(GlobalWeights.of(network.read_weights()), counts), source)
    network.write_weights(state.model.weights)
    return network.eval(), state

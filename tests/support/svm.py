"""Fits the fusion recipe's SVM to features that are already extracted, with plain sums."""

from types import SimpleNamespace

import numpy as np
import torch

from fedward_core.study.config import Study
from fedward_strategies.driver import GlobalWeights, StudyState, SumResult, drive
from fedward_strategies.recipes import network_of, site_recipe_of
from fedward_strategies.recipes.fusion.svm import MomentsStage, SvmStage
from fedward_strategies.secure_sum.fixed_point import encode


def svm_fitted(study: Study, sites, absent=lambda step: ()):
    """A network whose SVM alone is fitted, to each site's `features` and `cases`, and the state.

    `absent` gives the numbers of the sites that miss a step, or None to abandon it.
    """
    torch.manual_seed(study.seed)
    network = network_of(study)
    views = (
        SimpleNamespace(features=site.features, cases=site.cases, loaded_network=lambda: network)
        for site in sites
    )
    vectors = [site_recipe_of(view, study, network.layout) for view in views]

    def source(request, state):
        if (away := absent(request.step)) is None:
            return None
        present = (each for number, each in enumerate(vectors) if number not in away)
        words = [encode(request.ring, each.vector(request)) for each in present]
        return SumResult(request.ring, np.sum(words, axis=0), tuple(map(str, away)))

    stages = [kind(study, network.layout) for kind in (MomentsStage, SvmStage)]
    state = drive(stages, StudyState(GlobalWeights.of(network.read_weights())), source)
    network.write_weights(state.model.weights)
    return network.eval(), state

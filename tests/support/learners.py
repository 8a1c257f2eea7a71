"""Real networks and trainers on made-up images, with plain sums in place of the protocol."""

import numpy as np
import torch

from fedward_client.training.centralised import fit
from fedward_client.training.learner import Learner
from fedward_core.progress import silent
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels, Sample, SplitData
from fedward_strategies.driver import GlobalWeights
from fedward_strategies.recipes import network_of, plan_of, site_recipe_of
from fedward_strategies.recipes.study_file import new_study
from fedward_strategies.statistics.noise import NO_NOISE

TINY = {"name": "s", "modality": "echo", "classes": ("dark", "bright"), "pretrained": False}
TINY |= {"model": "test_resnet", "image_size": 32, "learning_rate": 3e-3}


def tiny_study(**changes):
    return new_study(**TINY | changes)


def pictures(bright, frames=1, contrast=150, offset=0, seed=0):
    noise = np.random.default_rng(seed).integers(0, 80, (len(bright), frames, 32, 32, 3))
    return (noise + offset + contrast * bright.reshape(-1, 1, 1, 1, 1)).astype(np.uint8)


def learner_of(study, folder, bright, pixels=None, unlabelled=()):
    """Every split holds the same examples, under the same initial model for the same study."""
    pixels = pictures(bright) if pixels is None else pixels
    torch.manual_seed(0)
    network = network_of(study)
    cases = Labels(np.arange(len(bright)), np.column_stack([~bright, bright]))
    split_data = SplitData(
        dict.fromkeys(Split, cases),
        dict.fromkeys(Split, samples_of(pixels, "p")),
        samples_of(unlabelled, "u"),
    )
    learner = Learner(study, network, split_data, folder, silent)
    learner.use(GlobalWeights.of(network.read_weights()))
    return learner


def samples_of(pixels, prefix):
    return [Sample(f"{prefix}{n}", lambda each=each: each) for n, each in enumerate(pixels)]


def recipe_of(learner):
    """The learner's site recipe for the stages that make the model, without noise."""
    plan = plan_of(learner.study, learner.network.layout, NO_NOISE)
    return site_recipe_of(learner, plan, plan.training_stages())


def federate(learners):
    return fit(learners, learners[0].study, learners[0].model)

"""Real networks and trainers on made-up pictures, with plain sums in place of the protocol."""

import numpy as np
import torch

from fedward_client.training.learner import Learner
from fedward_core.local import Cases
from fedward_core.progress import silent
from fedward_core.splits import Split
from fedward_core.study import Study
from fedward_strategies.driver import Count, Model, State, Total, drive
from fedward_strategies.recipes.standard.model import Network
from fedward_strategies.recipes.standard.plan import training_stage
from fedward_strategies.recipes.standard.site import training_vector
from fedward_strategies.secure_sum.fixed_point import encode

TINY = {"name": "s", "modality": "echo", "classes": ("dark", "bright"), "pretrained": False}
TINY |= {"model": "test_resnet", "image_size": 32, "learning_rate": 3e-3}


def tiny_study(**changes):
    return Study(**TINY | changes)


def pictures(bright, frames=1, contrast=150, offset=0, seed=0):
    noise = np.random.default_rng(seed).integers(0, 80, (len(bright), frames, 32, 32, 3))
    return (noise + offset + contrast * bright.reshape(-1, 1, 1, 1, 1)).astype(np.uint8)


def learner_of(study, folder, bright, pixels=None):
    """Every split holds the same examples, under the same initial model for the same study."""
    pixels = pictures(bright) if pixels is None else pixels
    torch.manual_seed(0)
    network = Network(study)
    cases = Cases(np.arange(len(bright)), np.column_stack([~bright, bright]))
    learner = Learner(
        study, network, dict.fromkeys(Split, cases), lambda _, row: pixels[row], folder, silent
    )
    learner.use(Model.of(network.read_weights()))
    return learner


def federate(learners):
    study, layout = learners[0].study, learners[0].network.layout
    examples = sum(len(each.cases(Split.TRAIN)) for each in learners)

    def source(request, state):
        for learner in learners:
            learner.use(state.model)
        vectors = [training_vector(each, request, study, layout) for each in learners]
        words = [encode(request.ring, vector) for vector in vectors]
        return Total(request.ring, np.sum(words, axis=0, dtype=words[0].dtype))

    counts = {Split.TRAIN: Count(len(learners), examples, examples)}
    state = drive([training_stage(study, layout)], State(learners[0].model, counts), source)
    for learner in learners:
        learner.use(state.model)
    return state

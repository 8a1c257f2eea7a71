"""With `trainable: head`, a study is a logistic regression on features that are taken once."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from fedward_core.errors import InputError
from fedward_core.study.splits import Split
from fedward_core.training.site import Objective
from fedward_core.training.weights import Role
from fedward_strategies.driver import GlobalWeights
from fedward_strategies.nn.network import Network
from fedward_strategies.recipes.base.site import balanced_loss
from fedward_strategies.stages import descent
from fedward_strategies.statistics.task import SINGLE_LABEL
from tests.support.learners import federate, learner_of, pictures, tiny_study

FROZEN = {"trainable": "head", "learning_rate": 1e-4, "pooling": ("mean", "spread")}
DESCENT, AVERAGING = {"rounds": 80}, {"rounds": 30, "strategy": "scaffold"}


def sites(study, folder):
    """Faint classes in equal shares, at sites of different sizes."""
    labels = [np.arange(size) % 2 == 0 for size in (20, 40, 60)]
    return [
        learner_of(study, folder / str(n), bright, pictures(bright, contrast=2, seed=n))
        for n, bright in enumerate(labels)
    ]


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("method", [DESCENT, AVERAGING], ids=str)
def test_without_its_clip_the_federated_head_is_the_pooled_logistic_regression(
    tmp_path, monkeypatch, method, multi_label
):
    monkeypatch.setattr(descent, "HEAD_CLIP", 1e3)
    study = tiny_study(**FROZEN | method, multi_label=multi_label, penalty=0.5)
    learners = sites(study, tmp_path)
    federate(learners)
    head = learners[0].network.head
    logits = np.concatenate([each.outputs(Split.TRAIN).logits for each in learners])
    features = np.concatenate([each.features(Split.TRAIN) for each in learners])
    inputs = head.standardised(torch.tensor(features[:, : head.in_features])).numpy()
    bright = np.concatenate([each.cases(Split.TRAIN).truth[:, 1] for each in learners])
    # Two opposed logits share the penalty that scikit-learn puts on their difference.
    strength = (1 if multi_label else 2) / study.penalty
    inputs /= np.sqrt(head.in_features)
    expected = LogisticRegression(C=strength, tol=1e-8).fit(inputs, bright)
    found = logits[:, 1] if multi_label else logits[:, 1] - logits[:, 0]
    assert found.std() > 0.5
    assert found == pytest.approx(expected.decision_function(inputs), abs=0.1)


def test_the_backbone_runs_once_unless_the_coordinator_sends_another(tmp_path):
    learners = sites(tiny_study(**FROZEN, rounds=3), tmp_path)
    passes = []
    learners[0].network.backbone.register_forward_hook(lambda _, x, y: passes.append(len(y)))
    state = federate(learners)
    before = learners[0].outputs(Split.TRAIN).embeddings
    learners[0].outputs(Split.CALIBRATION)
    assert sum(passes) == 20, "cross-fitting calibrates on the training examples' features"
    learners[0].use(GlobalWeights.of(state.model.weights * np.float32(1.5)))
    assert not np.array_equal(learners[0].outputs(Split.TRAIN).embeddings, before)


def test_a_round_of_averaging_leaves_the_standardisation_alone(tmp_path):
    learners = sites(tiny_study(**FROZEN | AVERAGING | {"rounds": 1}), tmp_path)
    federate(learners)
    objective = Objective(balanced_loss(learners[0].cases(Split.TRAIN), SINGLE_LABEL), 0.01)
    change = learners[0].train(objective, 1).change
    weights, statistics = np.split(change, [learners[0].network.layout.size(Role.TRAINED)])
    assert weights.any() and len(statistics) and not statistics.any()


@pytest.mark.parametrize("method", [DESCENT, AVERAGING], ids=str)
def test_no_learning_rate_makes_it_diverge(tmp_path, method):
    study = tiny_study(**FROZEN | method | {"learning_rate": 1, "rounds": 6})
    # The descent's first loss is the untrained head's.
    assert max(federate(sites(study, tmp_path)).training_losses[1:]) < np.log(2)


def test_pooling_reads_each_layer_as_a_plain_computation_does():
    pools = ("token", "max", "min", "mean", "spread")
    network = Network(tiny_study(model="test_vit", trainable="head", pooling=pools)).eval()
    frames = torch.rand(2, 3, 32, 32)
    vit, expected = network.backbone, []
    tokens = vit._pos_embed(vit.patch_embed((frames - network.pixel_mean) / network.pixel_std))
    for depth, block in enumerate(vit.blocks, 1):
        tokens = block(tokens)
        even = tokens.numpy() - tokens.numpy().mean(2, keepdims=True)
        even /= even.std(2, keepdims=True)
        patches = even[:, 1:]
        if depth >= 2:
            expected += [
                even[:, 0],
                patches.max(1),
                patches.min(1),
                patches.mean(1),
                patches.std(1),
            ]
    found = network.features(frames, [1, 1]).numpy()[:, : network.head.in_features]
    assert found == pytest.approx(np.hstack(expected), abs=1e-4)


def test_pooling_that_a_network_cannot_give_is_refused():
    with pytest.raises(InputError, match="no class token"):
        Network(tiny_study(trainable="head", pooling=("token",)))
    with pytest.raises(ValueError, match="needs 'trainable: head'"):
        tiny_study(pooling=("mean",))

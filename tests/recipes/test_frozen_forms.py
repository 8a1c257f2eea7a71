"""The default forms of chdnet and triplet, which add to the standard model on a frozen backbone."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fedward_client.training.centralised import run_stages
from fedward_core.study.splits import Split
from fedward_core.training.data import Annotation, Sample, StridedClip
from fedward_strategies.driver import Count, StudyState
from fedward_strategies.nn.augment import as_batch
from fedward_strategies.recipes import network_of, plan_of
from fedward_strategies.recipes.chdnet.descents import FROZEN_LOG_SIGMA_LIMIT
from fedward_strategies.recipes.chdnet.uncertainty import learned_variance_loss
from fedward_strategies.recipes.study_file import new_study
from fedward_strategies.stages.locate import OUTLINED
from fedward_strategies.starting_weights import digest_of
from fedward_strategies.statistics.metrics import auc_of
from fedward_strategies.statistics.noise import NO_NOISE, Noise, Privacy
from tests.recipes.test_chdnet import learner_with
from tests.support.learners import federate, learner_of, recipe_of, tiny_study
from tests.support.tasks import tensor_task_for

FROZEN = {"model": "test_vit", "image_size": 64, "trainable": "head", "folds": 5, "rounds": 6}
FROZEN |= {"pooling": ("mean",), "find_lesions": True, "check_labels": False}
KEYS = {"name": "s", "classes": ("normal", "ill")}
CPU = torch.device("cpu")


@pytest.mark.parametrize("modality", ["echo", "breast-ultrasound", "chest-xray"])
@pytest.mark.parametrize("recipe", ["chdnet", "triplet", "mlicp"])
def test_the_defaults_are_those_of_standard(recipe, modality):
    own = {"recipe", "recipe_options", "multi_label", "clip_frames", "tsne"}
    ours, usual = (new_study(**KEYS, modality=modality, recipe=r) for r in (recipe, "standard"))
    assert ours.model_dump(exclude=own) == usual.model_dump(exclude=own)


@pytest.mark.parametrize(
    ("recipe", "written", "model"),
    [
        ("chdnet", {"preset": "paper"}, "resnet18"),
        ("chdnet", {"trainable": "last-1"}, "resnet18"),
        ("chdnet", {"strategy": "fedprox"}, "resnet18"),
        ("chdnet", {"folds": "0"}, "resnet18"),
        ("manet", {"folds": "0"}, "resnet18"),
        ("fusion", {"folds": "0"}, "resnet18"),
        ("triplet", {"pretrained": False}, "densenet121"),
        ("triplet", {"recipe_options": {"three_channels": True}}, "densenet121"),
        ("triplet", {"model": "resnet50", "trainable": "head"}, "resnet50"),
    ],
)
def test_a_study_that_rules_out_the_frozen_form_trains_a_backbone(recipe, written, model):
    study = new_study(**KEYS, modality="echo", recipe=recipe, **written)
    assert (study.model, study.folds, study.find_lesions) == (model, 0, False)


def test_a_switch_that_a_file_turns_off_is_off():
    written = {"recipe": "triplet", "recipe_options": {"three_channels": "false"}}
    assert new_study(**KEYS, modality="echo", **written).is_frozen


@pytest.mark.parametrize("recipe", ["chdnet", "triplet", "manet", "fusion"])
def test_every_recipe_trains_the_finder_and_shares_the_backbones_tokens(recipe):
    keys = FROZEN | {"pooling": ("mean", "max")}
    usual, ours = (network_of(tiny_study(recipe=r, **keys)) for r in ("standard", recipe))
    assert OUTLINED in plan_of(ours.study, ours.layout, NO_NOISE).groups()
    ours.backbone.load_state_dict(usual.backbone.state_dict())
    assert len({digest_of(each.behind_layers(each.read_weights())) for each in (usual, ours)}) == 1


@pytest.mark.parametrize("multi_label", [False, True])
def test_the_descents_residuals_are_the_gradient_of_the_learned_variance_loss(multi_label):
    study = tiny_study(recipe="chdnet", multi_label=multi_label, **FROZEN)
    stage = plan_of(study, network_of(study).layout, NO_NOISE).head_stage()
    outputs = torch.tensor(np.random.default_rng(0).normal(size=(4, 3 + multi_label)))
    truth, priors = np.eye(2, dtype=bool)[[0, 1, 1, 0]], np.array([0.3, -0.2])
    logits, raw = outputs.requires_grad_().tensor_split([2], dim=1)
    loss = learned_variance_loss(
        logits + torch.tensor(priors),
        FROZEN_LOG_SIGMA_LIMIT * raw.tanh(),
        torch.tensor(truth).double(),
        tensor_task_for(multi_label),
    )
    (slopes,) = torch.autograd.grad(loss * raw.numel(), outputs)
    assert stage.residuals(outputs.detach().numpy(), truth, priors) == pytest.approx(slopes.numpy())


def test_an_untrained_cell_leaves_the_standard_features_as_they_are():
    usual, ours = (network_of(tiny_study(recipe=r, **FROZEN)) for r in ("standard", "chdnet"))
    ours.backbone.load_state_dict(usual.backbone.state_dict())
    frames, width = torch.rand(5, 3, 64, 64), usual.head.in_features
    expected, found = (each.eval().features(frames, [4, 1]) for each in (usual, ours))
    kept = torch.cat([found[:, :width], found[:, ours.head.in_features :]], dim=1)
    assert torch.allclose(kept, expected, atol=1e-5)


def loops(seed, boxed):
    """Every other one has a red square in one frame of eight. Each has its own still scene."""
    random, samples, shown = np.random.default_rng(seed), [], []
    for number in range(96 if boxed else 48):
        scene = random.integers(1, 90, (4, 4, 1)).repeat(16, 0).repeat(16, 1)
        clip = (scene + random.integers(0, 9, (8, 64, 64, 3))).astype(np.uint8)
        frame, (x, y) = random.integers(8), 16 * random.integers(4, size=2)
        sample = Sample(f"p{number}", lambda clip=clip: clip)
        if number % 2:
            clip[frame, y : y + 16, x : x + 16] = (255, 0, 0)
            shown.append((frame, (x, y, x + 16, y + 16)))
        if number % 2 and boxed:
            key = clip[[frame]]
            sample = replace(
                sample,
                key_frames=lambda key=key: key,
                marks=[Annotation(0, (1,), shown[-1][1])],
                outline=lambda key=key: (key[0], key[0, ..., 0] == 255),
            )
        samples.append(sample)
    return samples, shown


@pytest.mark.parametrize("boxed", [False, True])
def test_the_cell_finds_a_defect_of_one_frame_through_noisy_sums(tmp_path, boxed):
    study = tiny_study(recipe="chdnet", classes=("normal", "ill"), **FROZEN)
    samples, _ = loops(0, boxed)
    learner = learner_with(study, tmp_path, samples, [[1, 0], [0, 1]] * (len(samples) // 2))
    plan = plan_of(study, learner.network.layout, Privacy.of(study, 1, 1))
    stages = plan.stages(min_cohort=1)[:5]
    assert [each.name for each in stages] == ["count", "locate", "attend", "standardise", "train"]
    run_stages([learner], plan, stages, StudyState(learner.model), [Noise(b"key")])

    network, (later, shown) = learner.loaded_network().eval(), loops(1, False)
    with torch.no_grad():
        logits = network.logits(network.features(*as_batch([e.frames() for e in later], CPU)))
    assert auc_of(logits.diff()[:, 0].numpy(), np.arange(len(later)) % 2 == 1) > 0.95
    assert network.finds_boxes == boxed
    for sample, (frame, box) in zip(later[1:16:2], shown, strict=False):
        assert network.key_frames(network.frame_features(sample.frames()), 1)[0] == frame
        if boxed:
            ([found],) = network.boxes(as_batch([sample.frames()[[frame]]], CPU)[0])
            assert found.box == pytest.approx(box, abs=5)
    left_out = learner.outputs(Split.CALIBRATION).logits
    assert auc_of(np.diff(left_out)[:, 0], np.arange(len(samples)) % 2 == 1) > 0.95


def filmed_site(study, folder):
    """Each clip keeps its tint, and its texture changes from frame to frame."""
    random, bright = np.random.default_rng(0), np.arange(12) % 2 == 0
    learner = learner_of(study, folder, bright, random.integers(0, 255, (12, 1, 64, 64, 3), "u1"))
    clips = []
    for number in range(6):
        frames = random.random((6, 64, 64, 1)) * random.integers(5, 120, (6, 1, 1, 1))
        frames = (frames + random.integers(1, 120, 3)).astype(np.uint8)
        footage = StridedClip(range(0, 30, 5), lambda frames=frames: frames, "")
        clips.append(Sample(f"u{number}", footage.frames, footage=footage))
    learner._split_data = replace(learner._split_data, unlabelled=clips)
    return learner


def test_without_clips_triplet_is_the_standard_model(tmp_path):
    bright, models = np.arange(12) % 2 == 0, []
    for recipe in ("standard", "triplet"):
        learner = learner_of(
            tiny_study(recipe=recipe, **FROZEN | {"image_size": 32}), tmp_path, bright
        )
        weights = federate([learner]).model.weights
        network = learner.loaded_network()
        models.append((network.behind_features(weights), learner.outputs(Split.TEST).logits))
    assert all(map(np.array_equal, *models)) and not network.was_pretrained


@pytest.mark.parametrize("loss", ["hard-triplet", "infonce"])
def test_pre_training_favours_the_features_that_hold_still_along_a_clip(tmp_path, loss):
    options = {"loss": loss, "least_ssim": -1, "pretrain_rounds": 4, "negatives": 8}
    keys = FROZEN | {"pooling": ("mean", "spread"), "find_lesions": False}
    study = tiny_study(recipe="triplet", recipe_options=options, **keys)
    learner = filmed_site(study, tmp_path)
    plan = plan_of(study, learner.network.layout, NO_NOISE)
    scaling, weighing, _ = plan.training_stages()
    state = StudyState(learner.model, {Split.TRAIN: Count(1, 12, 12)}, {"clips": Count(1, 6, 6)})
    before = run_stages([learner], plan, [scaling], state)
    after = run_stages([learner], plan, [weighing], before)

    old, new = (learner.network.layout.split(each.model.weights) for each in (before, after))
    weights = new["group_weights"]
    assert weights[0::2].min() > weights[1::2].max() and (weights**2).mean() == pytest.approx(1)
    by_group = (old["head.spread"] / new["head.spread"]).reshape(len(weights), -1)
    assert np.allclose(by_group, weights[:, None])
    assert learner.loaded_network().was_pretrained

    noisy = plan_of(study, learner.network.layout, Privacy.of(study, 3, 3)).training_stages()[1]
    site = recipe_of(learner)
    site.stages[noisy.name] = noisy
    learner.follow(before)
    gradient, _ = site.contribution(noisy.next(before), before)
    assert gradient.deviation > 1 and 0 < np.linalg.norm(gradient.values) <= 6

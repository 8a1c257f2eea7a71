from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest
import timm
import torch
from torch import nn

from fedward_client.training.cpu_kernels import CpuKernels
from fedward_client.training.device import to_best_device
from fedward_client.training.features import activations
from fedward_client.training.features.batches import features_of
from fedward_client.training.learner import Learner
from fedward_client.training.threads import side_by_side
from fedward_core import plugins
from fedward_core.errors import InputError
from fedward_core.progress import silent
from fedward_core.study.modality import Augmentation, Modality
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels, SplitData
from fedward_core.training.site import Objective
from fedward_core.training.weights import Role
from fedward_strategies.driver import GlobalWeights
from fedward_strategies.nn.augment import as_batch, augment
from fedward_strategies.nn.network import Network
from fedward_strategies.recipes.base.site import balanced_loss
from fedward_strategies.statistics.task import SINGLE_LABEL, task_of
from tests.support.learners import federate, learner_of, pictures, samples_of, tiny_study
from tests.support.tasks import task_for


def network_for(**changes):
    torch.manual_seed(0)
    study = tiny_study(**changes)
    network = Network(study)
    to_best_device(network)
    return network, study


def train(network, study, pixels, truth, round_number=1):
    cases = {Split.TRAIN: Labels(np.arange(len(truth)), truth)}
    split_data = SplitData(cases, {Split.TRAIN: samples_of(pixels, "p")})
    learner = Learner(study, network, split_data, Path("unused"), silent)
    learner.use(GlobalWeights.of(network.read_weights()))
    loss = balanced_loss(cases[Split.TRAIN], task_of(study))
    return learner.train(Objective(loss, 0), round_number).loss


@pytest.mark.parametrize(("multi_label", "frames"), [(False, 1), (True, 1), (False, 3)])
def test_a_rare_class_is_learnt(multi_label, frames):
    network, study = network_for(multi_label=multi_label, local_epochs=8)
    bright = np.arange(96) % 12 == 0
    pixels, truth = pictures(bright, frames), np.column_stack([~bright, bright])
    # The last round's low rate lets the batch statistics catch up with the weights.
    for round_number in (1, study.rounds):
        train(network, study, pixels, truth, round_number)
    logits = network.outputs(features_of(network, pixels.__getitem__, 96, silent), 1).logits
    assert ((logits[:, 1] > logits[:, 0]) == bright).all()


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_sites_case_mix_alone_gives_the_network_nothing_to_learn(multi_label):
    truth = np.eye(2, dtype=bool)[(np.arange(1000) < 50).astype(int)]
    bias = torch.zeros(2, requires_grad=True)
    balanced_loss(Labels(np.arange(1000), truth), task_for(multi_label))(
        bias.expand(1000, 2), torch.tensor(truth).float()
    ).backward()
    assert bias.grad.abs().max() < 0.002


@pytest.mark.skipif(torch.cuda.is_available(), reason="only CPU training repeats bit for bit")
def test_a_round_done_again_is_the_same_and_the_next_is_not():
    bright = np.arange(17) % 2 == 0
    results = []
    for round_number in (1, 1, 2):
        network, study = network_for()
        torch.rand(len(results))
        train(network, study, pictures(bright), np.column_stack([~bright, bright]), round_number)
        results.append(network.read_weights().tobytes())
    assert results[0] == results[1] != results[2]


@pytest.mark.parametrize("pretrained", [False, True])
def test_training_changes_nothing_that_is_left_out_of_the_sum(pretrained):
    network, study = network_for(trainable="last-1", pretrained=pretrained)
    before = network.read_weights()
    bright = np.arange(32) % 2 == 0
    train(network, study, pictures(bright), np.column_stack([~bright, bright]))
    changed = np.flatnonzero(network.read_weights() != before)
    assert 0 < changed.max() < network.layout.size() - network.layout.size(Role.FROZEN)
    assert (network.layout.size(Role.RUNNING_VARIANCE) == 0) == pretrained
    assert not any("num_batches_tracked" in tensor.name for tensor in network.layout.tensors)


def test_a_plug_in_network_trains_in_training_mode_and_scores_outside_it(tmp_path, monkeypatch):
    modes = set()

    def plug_in(study, fetch_pretrained):
        layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten()
        layers[1].register_forward_pre_hook(
            lambda layer, _: modes.add((torch.is_grad_enabled(), layer.training))
        )
        return nn.Sequential(*layers)

    monkeypatch.setattr(plugins, "installed", lambda kind: ["ours"])
    monkeypatch.setattr(plugins, "load", lambda kind, name: plug_in)
    study = tiny_study(model="ours", pretrained=True, rounds=2)
    learner = learner_of(study, tmp_path, np.arange(16) % 2 == 0)
    weights = federate([learner]).model.weights
    assert modes == {(True, True), (False, False)}
    assert learner.network.layout.split(weights)["backbone.1.running_mean"].all()


def test_last_n_counts_whole_blocks():
    network, _ = network_for(model="test_vit", trainable="last-2")
    trained = [tensor.name for tensor in network.layout.tensors if tensor.role == Role.TRAINED]
    blocks = {name.split(".")[2] for name in trained if name.startswith("backbone.blocks")}
    assert blocks == {"4", "5"}
    assert {"backbone.norm.weight", "head.weight"} <= set(trained)


def test_patches_are_dropped_in_training_alone_and_only_above_the_frozen_blocks():
    network, _ = network_for(model="test_vit", image_size=64, trainable="last-2", patches_kept=0.25)
    tokens = []
    for block in network.cpu().backbone.blocks:
        block.register_forward_hook(lambda _, inputs, output: tokens.append(output.shape[1]))
    network.train()(torch.rand(2, 3, 64, 64), [1, 1])
    network.eval().features(torch.rand(2, 3, 64, 64), [1, 1])
    assert tokens == [17] * 4 + [5] * 2 + [17] * 6


@pytest.mark.parametrize(("half", "tolerance"), [(False, 1e-4), (True, 0.05)])
@pytest.mark.parametrize("model", ["test_vit", "test_mambaout", "swin_tiny_patch4_window7_224"])
def test_the_faster_kernels_give_the_same_features(model, half, tolerance):
    network = network_for(model=model, image_size=64)[0].cpu().eval()
    frames = torch.rand(2, 3, 64, 64)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=half):
        expected = network.features(frames, [1, 1])
        for packed in (None, {}):
            with CpuKernels(packed):
                found = network.features(frames, [1, 1])
            assert (found - expected).norm() <= tolerance * expected.norm()


@pytest.mark.parametrize("model", ["test_resnet", "test_efficientnet", "test_vit"])
def test_packed_weights_give_the_same_bits_whatever_came_first_and_leave_gradients_alone(model):
    network, clip = network_for(model=model)[0].cpu().eval(), pictures(np.array([True]), 3)[0]
    plain = features_of(network, lambda _: clip[:1], 1, silent)
    used, fresh = {}, {}
    features_of(network, lambda _: clip, 1, silent, used)
    first, second = (features_of(network, lambda _: clip[:1], 1, silent, p) for p in (used, fresh))
    assert used and np.array_equal(first, second) and np.allclose(first, plain, atol=1e-5)
    frames = as_batch([clip], network.device)[0].requires_grad_()
    with CpuKernels(used):
        assert torch.autograd.grad(network.features(frames, [3]).sum(), frames)[0].any()


def test_workers_take_a_core_each_and_leave_other_threads_as_they_were():
    def in_a_new_thread():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(torch.get_num_threads).result()

    def with_the_others(_):
        together.wait(60)
        return torch.get_num_threads()

    before, together = torch.get_num_threads(), Barrier(3)
    torch.set_num_threads(3)
    try:
        with side_by_side() as pool:
            assert list(pool.map(with_the_others, range(3))) == [1, 1, 1]
        assert torch.get_num_threads() == in_a_new_thread() == 3
    finally:
        torch.set_num_threads(before)


def test_a_lightened_transformer_gives_timms_features():
    network, _ = network_for(model="test_vit", trainable="last-2", patches_kept=0.5)
    plain = timm.create_model("test_vit", num_classes=0, img_size=32).eval()
    plain.load_state_dict(network.cpu().eval().backbone.state_dict())
    frames = torch.rand(2, 3, 32, 32)
    assert plain.global_pool == "token"
    assert torch.allclose(network.backbone(frames), plain(frames), atol=1e-5)


def test_uncertainty_is_dropout_variance_and_ignores_the_rest_of_the_batch():
    network, _ = network_for()
    torch.nn.init.normal_(network.head.weight, std=0.1)
    features = torch.rand(40, network.feature_width)
    outputs = network.outputs(features.numpy(), 1)
    with torch.no_grad():
        top = features[:, : network.head.in_features].expand(2000, -1, -1)
        passes = network.cpu().head(network.dropout(top)).softmax(-1)
    assert outputs.uncertainty.mean() == pytest.approx(passes.var(0).mean().item(), rel=0.4)
    alone = network.outputs(features[7:8].numpy(), 1)
    assert alone.uncertainty[0] == pytest.approx(outputs.uncertainty[7])


@pytest.mark.parametrize(
    "model", ["test_resnet", "test_vit", "test_convnext", "test_efficientnet", "test_mambaout"]
)
def test_each_kind_of_backbone_gives_an_embedding_that_tuning_its_top_leaves_alone(model):
    network, study = network_for(model=model, trainable="last-1", pretrained=True)
    bright = np.arange(32) % 2 == 0
    pixels = pictures(bright)
    before = network.outputs(features_of(network, pixels.__getitem__, 32, silent), 1)
    train(network, study, pixels, np.column_stack([~bright, bright]))
    after = network.outputs(features_of(network, pixels.__getitem__, 32, silent), 1)
    assert after.embeddings.shape == (32, network.layout.embedding_width)
    assert np.array_equal(before.embeddings, after.embeddings)
    assert not np.array_equal(after.embeddings[0], after.embeddings[1])
    assert not np.array_equal(before.logits, after.logits)


def test_an_unknown_model_is_refused_with_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'resnet18'"):
        network_for(model="resnett18")


def test_no_augmentation_changes_nothing():
    frames = torch.rand(3, 3, 16, 16)
    still = Augmentation(mirror=False, degrees=0, zoom=0, shift=0, gain=0, gamma=0)
    assert torch.allclose(augment(frames, still), frames, atol=1e-5)


@pytest.mark.parametrize("modality", Modality)
def test_sides_and_colours_change_only_where_they_carry_no_finding(modality):
    torch.manual_seed(0)
    frames = torch.zeros(64, 3, 32, 32)
    frames[..., 10:22, 4:10] = 0.5
    augmented = augment(frames, modality.traits.augmentation)
    crossed = (augmented[..., 16:].sum((1, 2, 3)) > augmented[..., :16].sum((1, 2, 3))).any()
    assert crossed == (modality not in (Modality.ECHO, Modality.CHEST_XRAY))
    assert torch.equal(augmented[:, 0], augmented[:, 1]) == (modality != Modality.FUNDUS)
    assert len(augmented.sum((1, 2, 3)).unique()) == 64


def partly_frozen(folder, frames=1, **changes):
    study = tiny_study(model="test_vit", trainable="last-2", batch_size=2, **changes)
    bright = np.arange(12) % 2 == 0
    learner = learner_of(study, folder, bright, pictures(bright, frames))
    torch.nn.init.normal_(learner.network.head.weight)
    learner.use(GlobalWeights.of(learner.network.read_weights()))
    seen = []
    first = learner.network.backbone.blocks[0]
    first.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[0].detach()))
    return learner, seen


def change_in(learner, round_number):
    loss = balanced_loss(learner.cases(Split.TRAIN), SINGLE_LABEL)
    return learner.train(Objective(loss, 0), round_number).change


def test_frozen_blocks_see_an_augmentation_once_in_two_epochs_and_a_restart_changes_nothing(
    tmp_path,
):
    learner, seen = partly_frozen(tmp_path, rounds=9, patches_kept=0.5)
    passes, changes = [], {}
    for number in (1, 2, 5, 9):
        changes[number] = change_in(learner, number)
        passes.append(len(seen))
    assert passes == [12, 24, 24, 36]
    assert len({tokens.sum().item() for tokens in seen}) == 36
    restarted, _ = partly_frozen(tmp_path, rounds=9, patches_kept=0.5)
    assert changes[5].any() and np.array_equal(change_in(restarted, 5), changes[5])


def test_kept_activations_give_the_networks_logits_and_follow_its_frozen_weights(tmp_path):
    learner, _ = partly_frozen(tmp_path)
    weights, frozen = learner.weights.copy(), learner.network.layout.size(Role.FROZEN)
    weights[-frozen:] += np.random.default_rng(0).normal(0, 0.05, frozen)
    for model in (learner.model, GlobalWeights.of(weights)):
        learner.use(model)
        expected = learner.outputs(Split.VALIDATION).logits
        error = np.linalg.norm(learner.validation_logits() - expected)
        assert error < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize("reason", ["clips", "too many", "a pass of its own", "a trained token"])
def test_where_activations_cannot_be_kept_each_epoch_runs_the_whole_network(
    reason, tmp_path, monkeypatch
):
    learner, seen = partly_frozen(tmp_path, frames=2 if reason == "clips" else 1)
    if reason == "too many":
        monkeypatch.setattr(activations, "MAX_BYTES", 1000)
    if reason == "a pass of its own":
        own = {"forward": lambda self, *batch: Network.forward(self, *batch)}
        learner.network.__class__ = type("Own", (Network,), own)
    if reason == "a trained token":
        learner.network.backbone.cls_token.requires_grad_(True)
    change_in(learner, 1)
    once = len(seen)
    change_in(learner, 5)
    assert len(seen) == 2 * once > 0

"""The attention and the loss against plain computations, and the rounds that use them."""

import itertools

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance
from scipy.special import expit, log_softmax, softmax
from torch import nn

from fedward_core.errors import InputError
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels, SplitData
from fedward_core.training.site import Objective
from fedward_core.training.weights import Role
from fedward_strategies.driver import StudyState, request_of
from fedward_strategies.recipes import network_of
from fedward_strategies.recipes.manet import attention, semi_supervised
from fedward_strategies.recipes.manet.attention import ChannelThenSpatial, SelfAttention
from fedward_strategies.recipes.manet.enhance import enhanced
from fedward_strategies.recipes.manet.options import Options
from fedward_strategies.recipes.manet.plan import MixedInputs, MixedTrainStage
from fedward_strategies.recipes.manet.targets import Targets
from fedward_strategies.recipes.study_file import new_study
from fedward_strategies.statistics.task import MULTI_LABEL, SINGLE_LABEL
from tests.support.learners import federate, learner_of, pictures, recipe_of, tiny_study
from tests.support.tasks import task_for

BRIGHT = np.arange(8) % 2 == 0


def study_of(options=None, **changes):
    return tiny_study(recipe="manet", recipe_options=options or {}, **{"rounds": 2} | changes)


def scrambled(module):
    torch.manual_seed(0)
    for parameter in module.parameters():
        nn.init.normal_(parameter, std=0.3)
    return {name: each.detach().numpy() for name, each in module.named_parameters()}


def count(network, kind):
    return sum(isinstance(module, kind) for module in network.modules())


def site_of(study, folder, labelled, unlabelled=()):
    """With `labelled` None, it has no label in any split."""
    learner = learner_of(study, folder, BRIGHT if labelled is None else labelled, None, unlabelled)
    if labelled is None:
        nobody = Labels(np.zeros(0, np.int64), np.zeros((0, 2), bool))
        empty = dict.fromkeys(Split, nobody), dict.fromkeys(Split, ())
        learner._split_data = SplitData(*empty, learner.unlabelled())
    return learner


def test_channel_then_spatial_attention_agrees_with_a_plain_computation():
    weights = scrambled(module := ChannelThenSpatial(6))
    maps = torch.randn(2, 6, 4, 5)
    for image, ours in zip(maps.numpy(), module(maps).detach().numpy(), strict=True):
        by_channel = sum(
            weights["excite.weight"] @ np.maximum(weights["squeeze.weight"] @ pooled, 0)
            for pooled in (image.mean((1, 2)), image.max((1, 2)))
        )
        gated = image * 2 * expit(by_channel)[:, None, None]
        summary = np.pad([gated.mean(0), gated.max(0)], ((0, 0), (1, 1), (1, 1)))
        for y, x in np.ndindex(4, 5):
            logit = (summary[:, y : y + 3, x : x + 3] * weights["spatial.weight"][0]).sum()
            assert ours[:, y, x] == pytest.approx(gated[:, y, x] * 2 * expit(logit), abs=1e-5)


@pytest.mark.parametrize("stride", [1, 2])
def test_self_attention_agrees_with_a_plain_computation(stride):
    weights = scrambled(module := SelfAttention(nn.Conv2d(4, 5, 3, stride, 1, bias=False)))
    maps, reach = torch.randn(1, 4, 3, 9), attention.REACH
    ours, padded = module(maps)[0].detach().numpy(), np.pad(maps[0], ((0, 0), (1, 1), (1, 1)))
    values = padded.reshape(4, -1)
    rows, columns = np.indices(padded.shape[1:]).reshape(2, -1) - 1
    query, key = (weights[f"{name}.weight"].reshape(9, 16, 4) for name in ("query", "key"))
    for y, x in itertools.product(range(0, 3, stride), range(0, 9, stride)):
        expected = np.zeros(5)
        for head in range(9):
            logits = (query[head] @ padded[:, y + 1, x + 1]) @ (key[head] @ values) / 4
            logits += weights["rows"][head, np.clip(rows - y, -reach, reach) + reach]
            logits += weights["columns"][head, np.clip(columns - x, -reach, reach) + reach]
            expected += weights["weight"][:, :, head // 3, head % 3] @ values @ softmax(logits)
        assert ours[:, y // stride, x // stride] == pytest.approx(expected, abs=1e-4)


def test_attention_keeps_the_backbones_weights_and_starts_as_its_function():
    torch.manual_seed(0)
    plain, mixed = (network_of(study_of({"attention": each})).eval() for each in (False, True))
    for module in plain.modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.ones_(module.weight)  # timm starts each residual branch at nothing.
    assert not mixed.load_state_dict(plain.state_dict(), strict=False).unexpected_keys
    frames = torch.rand(2, 3, 96, 96)
    before, after = plain.run_backbone(frames), mixed.run_backbone(frames)
    assert 0 < (after - before).norm() < 0.02 * before.norm()


@pytest.mark.parametrize(
    ("changes", "gated", "attending"),
    [
        ({}, 2, 2),
        ({"trainable": "last-1"}, 0, 1),
        ({"trainable": "head"}, 0, 0),
        ({"model": "test_efficientnet"}, 0, 0),
    ],
)
def test_attention_goes_into_the_blocks_of_a_resnet_that_train(changes, gated, attending):
    network = network_of(study_of(**changes))
    assert (count(network, ChannelThenSpatial), count(network, SelfAttention)) == (gated, attending)
    assert all(each.requires_grad for each in network.fresh_parameters())


def test_settings_that_cannot_work_are_refused():
    with pytest.raises(InputError, match="at most 512"):
        network_of(study_of(image_size=640))
    with pytest.raises(ValueError, match="scaffold needs every site"):
        study_of(strategy="scaffold")
    with pytest.raises(ValueError, match="leave out 'pooling'"):
        study_of(trainable="head", pooling=["mean"])


def test_strong_augmentation_agrees_with_pillow():
    pixels = np.random.default_rng(0).integers(0, 256, (20, 20, 3), np.uint8)
    factors, expected = (1.3, 0.6, 1.4, 0.5), Image.fromarray(pixels)
    kinds = ("Brightness", "Contrast", "Sharpness", "Color")
    for kind, factor in zip(kinds, factors, strict=True):
        expected = getattr(ImageEnhance, kind)(expected).enhance(factor)
    frames = torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255
    ours = 255 * enhanced(frames, torch.tensor(factors)[:, None])[0].permute(1, 2, 0).numpy()
    # Pillow rounds down at each step, and leaves the border unsharpened.
    assert np.abs(ours - expected)[1:-1, 1:-1].max() < 4


def test_a_steps_loss_agrees_with_a_plain_computation(tmp_path, monkeypatch):
    options = {"labelled_weight": 2, "unlabelled_weight": 0.5, "threshold": 0.8}
    study = study_of(options, augmentation="none")
    labels = np.array([True, False, False, False])
    unlabelled = np.concatenate(
        [pictures(BRIGHT[:1], offset=n, contrast=0) for n in range(0, 160, 20)]
    )
    site = site_of(study, tmp_path, labels, unlabelled)
    monkeypatch.setattr(semi_supervised, "strongly_augmented", lambda frames, _: frames / 2)

    def logits_for(brightness):
        return np.column_stack([0 * brightness, 12 * (brightness - 0.36)])

    site.network.forward = lambda frames, _: torch.tensor(
        logits_for(frames.mean((1, 2, 3)).numpy())
    )
    taught = semi_supervised.Round(site, study, 2).job()
    ours = taught.loss(np.arange(taught.rows), np.random.default_rng(0))

    def entropies(brightness, classes):
        adjusted = logits_for(brightness) + np.log(np.bincount(classes))
        return -log_softmax(adjusted, axis=1)[np.arange(len(classes)), classes]

    seen, unseen = (each.mean((1, 2, 3, 4)) / 255 for each in (pictures(labels), unlabelled))
    weak = softmax(logits_for(unseen), axis=1)
    sure, guesses = weak.max(axis=1) >= 0.8, weak.argmax(axis=1)
    assert np.bincount(guesses[sure]).tolist() == [2, 3]
    on_guesses = entropies(unseen[sure] / 2, guesses[sure]).sum() / len(unlabelled)
    expected = 2 * entropies(seen, labels.astype(int)).mean() + 0.5 * on_guesses
    assert float(ours) == pytest.approx(expected, rel=1e-4)


def test_each_finding_is_guessed_and_adjusted_by_itself():
    weak = np.array([[3, -3], [3, 0.5], [-3, 3], [0, -3], [3, -3]])
    strong = np.random.default_rng(0).normal(size=weak.shape)
    present = expit(strong + np.log([3 / 1, 1 / 3]))
    losses = -np.log(np.where(weak > 0, present, 1 - present)) * (np.abs(weak) == 3)
    ours = Targets.guessed(weak, 0.9, MULTI_LABEL).summed_loss(torch.tensor(strong), np.arange(5))
    assert float(ours) == pytest.approx(losses.sum() / 2)


@pytest.mark.parametrize("multi_label", [False, True])
def test_guesses_of_one_class_pull_the_model_nowhere(multi_label):
    logits = torch.randn(3, 2, generator=torch.manual_seed(0), requires_grad=True)
    guesses = Targets.guessed(np.array([[9.0, -9.0]] * 3), 0.9, task_for(multi_label))
    guesses.summed_loss(logits, np.arange(3)).backward()
    assert logits.grad.abs().max() < 1e-20


def test_a_site_with_labels_of_one_class_adds_a_real_but_small_change(tmp_path):
    def change(bright):
        learner = learner_of(tiny_study(recipe="manet", rounds=1), tmp_path, bright)
        before = learner.network.layout.split(learner.weights)["head.weight"]
        federate([learner])
        return np.abs(learner.network.layout.split(learner.weights)["head.weight"] - before).max()

    assert 0.02 < change(np.ones(12, bool)) / change(np.arange(12) % 2 == 0) < 0.3


@pytest.mark.parametrize(
    ("unlabelled", "weight", "part"), [(9000, 1, 0.5), (25, 1, 0.2), (9, 0, 0)]
)
def test_shares_add_up_and_unlabelled_images_never_drown_the_labels(unlabelled, weight, part):
    inputs = MixedInputs(
        training_examples=100 + unlabelled, labelled_examples=100, validation_patients=0
    )
    options = Options(unlabelled_weight=weight)
    shares = [inputs.share(*site, options) for site in ((70, 0), (30, 0), (0, unlabelled))]
    assert shares == pytest.approx([0.7 * (1 - part), 0.3 * (1 - part), part])


def test_a_site_without_labels_teaches_only_what_the_model_is_sure_of(tmp_path):
    study = study_of({"threshold": 0.55}, image_size=32, pretrained=True, augmentation="none")
    teacher = site_of(study, tmp_path, BRIGHT)
    alone = site_of(study, tmp_path, None, pictures(BRIGHT, seed=1))
    trained = slice(alone.network.layout.size(Role.TRAINED))

    def change():
        taught = semi_supervised.Round(alone, study, 2)
        objective = Objective(None, 0, job=taught.job())
        return taught.guesses, alone.train(objective, 2).change[trained]

    def joins(site):
        inputs = MixedInputs(training_examples=16, labelled_examples=8, validation_patients=0)
        stage = MixedTrainStage(study, site.network.layout)
        state = StudyState(site.model)
        return recipe_of(site).contribution(request_of(stage, state, inputs, 2), state) is not None

    assert not joins(alone), "its zeros would count towards the cohort"
    guesses, nothing = change()
    assert not guesses.sure.any() and not nothing.any()
    alone.use(federate([teacher]).model)
    guesses, something = change()
    assert (guesses.answers[:, 1] == BRIGHT).all() and something.any()
    assert np.array_equal(change()[1], something), "a round done again must come out the same"
    one_class = site_of(study, tmp_path, None, pictures(BRIGHT[BRIGHT]))
    one_class.use(alone.model)
    assert joins(alone) and not joins(one_class)


@pytest.mark.parametrize(
    "changes",
    [{"strategy": "fedprox"}, {"strategy": "fedbn"}, {"trainable": "head", "multi_label": True}],
)
def test_it_trains_beside_other_settings_on_clips_and_on_one_image(tmp_path, changes):
    study = study_of({"threshold": 0.501}, **changes)
    sites = [
        site_of(study, tmp_path / "a", BRIGHT, pictures(BRIGHT, frames=3)),
        site_of(study, tmp_path / "b", None, pictures(BRIGHT[:1])),
    ]
    first, second = federate(sites).training_losses
    assert 0 < first < 5 and 0 < second < 5


def test_the_papers_network_takes_a_step():
    study = new_study(
        name="rop", modality="fundus", classes=("a", "b", "c"), recipe="manet", preset="paper"
    )
    network = network_of(study)
    assert (study.model, study.image_size) == ("resnet50", 224)
    assert (count(network, ChannelThenSpatial), count(network, SelfAttention)) == (3 + 4, 6 + 3)
    nn.init.normal_(network.head.weight, std=0.01)
    block = network.backbone.layer4[0]
    nn.init.ones_(block.bn3.weight)
    targets = Targets.labelled(np.eye(3, dtype=bool)[:2], SINGLE_LABEL)
    targets.summed_loss(network(torch.rand(2, 3, 64, 64), [1, 1]), np.arange(2)).backward()
    assert all(each.grad.isfinite().all() for each in network.parameters())
    assert block.conv2.query.weight.grad.any() and block.conv2.rows.grad.any()

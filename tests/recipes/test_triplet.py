"""Each part of the recipe against a plain computation of the same thing."""

import math
from dataclasses import replace
from itertools import pairwise, product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from fedward_core.study.modality import Modality
from fedward_core.training.data import Sample, StridedClip, strided
from fedward_core.training.weights import Role
from fedward_strategies.recipes import network_of, options_of
from fedward_strategies.recipes.study_file import new_study
from fedward_strategies.recipes.triplet.anchors import clip_of, ssim, usable
from fedward_strategies.recipes.triplet.channels import otsu_threshold, three_channels
from fedward_strategies.recipes.triplet.losses import hard_triplet, info_nce
from fedward_strategies.recipes.triplet.site import SiteRecipe
from fedward_strategies.recipes.triplet.views import VIEWS, step_of, views_of
from tests.client.data.made import speckle
from tests.support.learners import federate, learner_of, recipe_of, tiny_study

CPU = torch.device("cpu")
BRIGHT = np.array([True, False])


def study_with(options=None, **changes):
    return tiny_study(
        **{"recipe": "triplet", "modality": "ultrasound", "rounds": 1} | changes,
        recipe_options=options or {},
    )


OPTIONS = options_of(study_with())


def as_rgb(greys):
    return np.stack(greys).astype(np.uint8)[..., None].repeat(3, axis=3)


def filmed(patient, frames, numbers=None, shows_lesion=None):
    numbers = numbers or list(range(0, 5 * len(frames), 5))
    judged = shows_lesion and (lambda: np.array(shows_lesion, bool))
    return Sample(patient, lambda: frames, footage=StridedClip(numbers, lambda: frames, "", judged))


def clip(patient, frames, options=OPTIONS, **how):
    sample = filmed(patient, frames, **how)
    return clip_of(sample, sample.footage, options)


def breathing(seed, count=8, size=32):
    """One scene, which brightens a little from frame to frame."""
    return as_rgb([speckle(seed, size, size) * (0.8 + 0.02 * n) for n in range(count)])


def site_with_clips(study, folder):
    learner = learner_of(study, folder, BRIGHT, breathing(0, 2, study.image_size)[:, None])
    clips = [filmed(f"u{seed}", breathing(seed, size=study.image_size)) for seed in range(5)]
    learner._split_data = replace(learner._split_data, unlabelled=clips)
    return learner


def embeddings(seed):
    every = torch.randn(4, 1 + 16 + 111, 6, generator=torch.Generator().manual_seed(seed))
    every = functional.normalize(every.double(), dim=2)
    return every[:, 0], every[:, 1:17], every[:, 17:]


def distance(a, b):
    return 1 - a @ b / np.linalg.norm(a) / np.linalg.norm(b)


@pytest.mark.parametrize("seed", range(2))
def test_both_losses_by_hand(seed):
    batch, triplets, picks = embeddings(seed), [], []
    for anchor, positives, negatives in zip(*(each.numpy() for each in batch), strict=True):
        centre = np.mean(sorted(positives, key=lambda p: distance(anchor, p))[-3:], axis=0)
        for near in sorted(distance(anchor, n) for n in negatives)[:3]:
            triplets.append(max(0, distance(anchor, centre) - near + 0.5))
        against = sum(math.exp(anchor @ n / 0.2) for n in negatives)
        for positive in positives:
            own = math.exp(anchor @ positive / 0.2)
            picks.append(-math.log(own / (own + against)))
    assert hard_triplet(*batch, 0.5).item() == pytest.approx(np.mean(triplets))
    assert info_nce(*batch, 0.2).item() == pytest.approx(np.mean(picks))


def test_a_margin_that_is_met_costs_nothing():
    anchor, other = torch.eye(2)[:, None]
    batch = anchor, anchor.expand(1, 16, 2), other.expand(1, 5, 2)
    assert (hard_triplet(*batch, 0.5), hard_triplet(*batch, 1.25)) == (0, 0.25)


def test_the_three_channels_by_hand_and_whatever_else_is_in_the_batch():
    images = as_rgb([speckle(1, 12, 12), speckle(2, 12, 12) // 2, np.zeros((12, 12))])
    images[0, :5] = 0
    found = three_channels(torch.from_numpy(images).permute(0, 3, 1, 2) / 255).numpy()
    assert not found[2].any()
    for levels, channels in zip(images[:2, ..., 0], found, strict=False):
        lit = levels[levels > 0].astype(float)

        def within(cut, lit=lit):
            return sum(len(part) * part.var() for part in (lit[lit <= cut], lit[lit > cut]))

        cut, grey = (min(np.unique(lit)[:-1], key=within) + 0.5) / 255, levels / 255
        for y, x in product(range(12), repeat=2):
            own, total, weights = grey[y, x], 0, 0
            for down, across in product(range(-2, 3), repeat=2):
                other = grey[min(11, max(0, y + down)), min(11, max(0, x + across))]
                weight = math.exp(-(down**2 + across**2) / 4.5 - (other - own) ** 2 / 0.02)
                total, weights = total + weight * other, weights + weight
            fuzzy = own**2 / cut if own <= cut else 1 - (1 - own) ** 2 / (1 - cut)
            assert channels[:, y, x] == pytest.approx([own, fuzzy, total / weights], abs=1e-5)


def test_a_flat_image_has_finite_channels_and_gradients():
    frames = torch.tensor([0.0, 0.5, 1.0]).view(3, 1, 1, 1).repeat(1, 3, 8, 8).requires_grad_()
    three_channels(frames).sum().backward()
    assert frames.grad.isfinite().all() and (otsu_threshold(frames[:, 0]) < 1).all()


def test_ssim_by_hand_and_blind_to_the_mask():
    x, y = speckle(1, 12, 12) * 1.0, speckle(1, 12, 12) // 2 + speckle(2, 12, 12) // 3 * 1.0
    windows = []
    for top, left in product(range(6), repeat=2):
        a, b = (each[top : top + 7, left : left + 7].ravel() for each in (x, y))
        above = (2 * a.mean() * b.mean() + 6.5025) * (2 * np.cov(a, b, bias=True)[0, 1] + 58.5225)
        below = (a.mean() ** 2 + b.mean() ** 2 + 6.5025) * (a.var() + b.var() + 58.5225)
        windows.append(above / below)
    assert ssim(*as_rgb([x, y])) == pytest.approx(np.mean(windows))
    assert ssim(*as_rgb([np.pad(speckle(n, 80, 80), 60) for n in (1, 2)])) < 0.35


@given(st.integers(1, 5000), st.integers(1, 9), st.integers(4, 256))
@settings(derandomize=True, deadline=None, max_examples=50)
def test_a_strided_clip_keeps_the_stride_within_its_bound(frame_count, stride, most):
    numbers, every = strided(frame_count, stride, most), range(0, frame_count, stride)
    assert numbers == sorted(set(numbers) & set(every))
    assert len(numbers) == min(most, len(every))
    assert sum(b - a > stride for a, b in pairwise(numbers)) < max(1, most // 16)


def test_a_long_clip_gives_runs_from_all_over_it():
    assert strided(3000, 5, 32) == [*range(710, 790, 5), *range(2210, 2290, 5)]


def test_neighbours_are_5_10_and_15_frames_away_or_the_most_like_that():
    anchors = clip("p", breathing(1, 9)).anchors.tolist()
    assert anchors[4] == [4, 3, 2, 1, 5, 6, 7]
    assert anchors[1] == [1, 0, 3, 4, 2, 3, 4]
    assert clip("p", breathing(1, 2)).anchors.tolist() == [[0, *[1] * 6], [1, *[0] * 6]]


def test_a_frame_is_compared_with_the_last_one_kept_and_a_dropped_one_is_no_positive():
    frames = breathing(1, 6)
    frames[2:4] = breathing(2, 2)
    found = clip("p", frames)
    assert (found.unlike, np.unique(found.anchors).tolist()) == (2, [0, 1, 4, 5])
    assert clip("p", frames, options_of(study_with({"least_ssim": -1}))).unlike == 0
    in_two_runs = clip("p", frames[:4], numbers=[0, 5, 500, 505])
    assert [set(row) for row in in_two_runs.anchors.tolist()] == [{0, 1}] * 2 + [{2, 3}] * 2


def test_the_lesion_model_comes_before_the_ssim_rule_and_a_lone_frame_is_no_anchor():
    frames = np.concatenate([breathing(2, 1), breathing(1, 8)])
    found = clip("p", frames, shows_lesion=[0, 1, 1, 0, 0, 0, 0, 0, 1])
    assert (found.without_lesion, found.unlike, found.anchors[:, 0].tolist()) == (6, 0, [1, 2])
    empty = clip("q", frames, shows_lesion=[0] * 9)
    four = [clip(f"other{number}", frames[1:]) for number in range(4)]
    assert usable([*four, four[0], empty]) == []
    assert len(usable([*four, found, empty])) == 5


@pytest.mark.parametrize("may_mirror", [True, False])
def test_the_sixteen_positives(may_mirror):
    torch.manual_seed(0)
    levels = torch.tensor([0.0, 1, 2, 4, 8, 16, 32]) / 64
    ramp = torch.linspace(0, 0.25, 33).expand(3, 33, 33)
    frames = (levels.view(7, 1, 1, 1) + ramp).expand(8, -1, -1, -1, -1)
    views = views_of(frames, may_mirror, np.random.default_rng(0))
    assert views.shape == (8, 17, 3, 33, 33)
    # Neither a turn nor a mirror moves the middle pixel, and nothing changes its tone.
    middles = ((views[:, :, 0, 16, 16] - 0.125) * 64).round(decimals=2).tolist()
    plain = [1, 2, 4, 8, 16, 32, 4.5, 9, 18, 6.75, 13.5]
    assert all(row[:14] == [0, *plain, 0, 0] and set(row[14:]) < set(plain) for row in middles)
    across = views[:, :, 0, 16, 24] - views[:, :, 0, 16, 8]
    down = views[:, :, 0, 24, 16] - views[:, :, 0, 8, 16]
    assert (across < 0).any(0).tolist() == [False] * 12 + [may_mirror, False] + [may_mirror] * 3
    assert 2 < (down / across).atan().rad2deg()[:, 13:].abs().max() <= 10.01


@pytest.mark.parametrize("rows", [(0, 1), (0, 2), (0, 0, 1, 2), (0, 2, 3, 4, 5, 6, 7, 8)])
def test_each_anchor_has_111_negatives_of_other_patients(rows):
    patients = [1, 1, 2, 3, 4, 5, 6, 7, 8]
    clips = [clip(str(p), np.full((4, 9, 9, 3), p, np.uint8)) for p in patients]
    anchors = [(clips[row], 1) for row in rows]
    step = step_of(anchors, clips, 111, Modality.ULTRASOUND, np.random.default_rng(0), CPU)
    own, positives, negatives = step.split((step.frames[:, :1, 4, 4] * 255).round())
    assert own.ravel().tolist() == [patients[row] for row in rows]
    assert (positives == own[:, None]).all() and (negatives != own[:, None]).all()
    assert all(len(set(row)) == 111 for row in step.negatives.tolist())
    assert (len(step.frames) == len(rows) * VIEWS) == (len(rows) == 8)


def test_taking_the_hardest_frames_alone_gives_the_whole_gradient(tmp_path, monkeypatch):
    monkeypatch.setattr("fedward_client.training.device.training_dtype", lambda _: torch.float32)
    study = study_with(pretrained=True, trainable="all")
    learner = site_with_clips(study, tmp_path)
    network, recipe = learner.loaded_network().eval(), recipe_of(learner)
    anchors = [(each, 3) for each in recipe.clips]
    step = step_of(anchors, recipe.clips, 40, study.modality, np.random.default_rng(0), CPU)
    weights = list(network.backbone.parameters())
    plain = hard_triplet(*step.split(network.embed(step.frames)), 0.5)
    quick = recipe.step_loss(network, step)
    assert quick.item() == pytest.approx(plain.item(), abs=1e-5)
    ours, whole = (
        torch.cat([each.ravel() for each in torch.autograd.grad(loss, weights)])
        for loss in (quick, plain)
    )
    assert (ours - whole).norm() < 0.01 * whole.norm()


@pytest.mark.parametrize("loss", ["hard-triplet", "infonce"])
def test_pre_training_learns_and_moves_the_layers_that_fine_tuning_leaves(tmp_path, loss):
    options = {"loss": loss, "pretrain_rounds": 3, "pretrain_rate": 0.003, "anchors_a_step": 2}
    study = study_with(options | {"negatives": 16, "embedding_width": 32}, trainable="last-1")
    learner = site_with_clips(study, tmp_path)
    layout = learner.network.layout
    before = layout.split(learner.weights)
    assert not learner.loaded_network().was_pretrained
    losses = federate([learner]).part_losses["pretrain"]
    assert losses[-1] < 0.8 * losses[0] and learner.loaded_network().was_pretrained
    after = layout.split(learner.weights)
    moved = {name for name in before if (before[name] != after[name]).any()}
    frozen = {each.name for each in layout.tensors if each.role == Role.FROZEN}
    assert frozen - moved == {"pixel_mean", "pixel_std"}
    assert not any(each.name.startswith("head") for each in layout.of_stage("pretrain").summed())


@pytest.mark.parametrize(
    "changes", [{"trainable": "head", "pretrained": True}, {"strategy": "fedbn"}], ids=str
)
def test_other_keys_work_and_only_what_is_summed_changes(tmp_path, monkeypatch, changes):
    monkeypatch.setattr("fedward_client.training.trainer.MIN_STEPS", 1)
    study = study_with(**changes)
    learner = site_with_clips(study, tmp_path)
    layout, recipe = learner.network.layout, recipe_of(learner)
    learner.train_part("pretrain", recipe.job(1), 1)
    before, after = layout.split(learner.weights), layout.split(learner.network.read_weights())
    moved = {name for name in before if (before[name] != after[name]).any()}
    assert moved <= {each.name for each in layout.of_stage("pretrain").summed()}
    assert any("running_var" in name for name in moved) == (not study.pretrained)
    assert len(federate([learner]).training_losses) == 1


def test_without_clips_pre_training_is_passed_over(tmp_path):
    learner = learner_of(study_with(), tmp_path, BRIGHT)
    state = federate([learner])
    assert (state.part_losses, len(state.training_losses)) == ({}, 1)
    assert not learner.loaded_network().was_pretrained


def test_defaults_follow_the_studys_other_keys():
    def options(**keys):
        return options_of(new_study(name="s", classes=("a", "b"), recipe="triplet", **keys))

    assert options(modality="ultrasound", preset="paper", rounds="2").pretrain_rounds == 2
    assert options(modality="ultrasound", model="resnet18").three_channels
    assert not options(modality="echo", model="resnet18").three_channels


@pytest.mark.parametrize(
    ("model", "third", "fourth"),
    [("121", 24, 16), ("161", 36, 24), ("169", 32, 32), ("201.tv_in1k", 48, 32)],
)
def test_a_densenet_fine_tunes_its_last_block_and_half_of_the_one_before(model, third, fourth):
    with torch.device("meta"):
        network = network_of(study_with(model=f"densenet{model}"))
    trained = [name.split(".") for name, each in network.named_parameters() if each.requires_grad]
    assert {
        (name[2], name[3]) for name in trained if "denseblock" in name[min(2, len(name) - 1)]
    } == {
        *(("denseblock3", f"denselayer{n + 1}") for n in range(third // 2, third)),
        *(("denseblock4", f"denselayer{n + 1}") for n in range(fourth)),
    }
    assert network.projection.out_features == 1024


def test_the_papers_settings_take_a_step_of_each_stage(tmp_path, monkeypatch):
    monkeypatch.setattr("fedward_client.training.trainer.MIN_STEPS", 1)
    keys = {"name": "s", "modality": "breast-ultrasound", "classes": ("a", "b"), "preset": "paper"}
    paper = new_study(recipe="triplet", **keys)
    assert (paper.model, paper.image_size, options_of(paper).negatives) == ("densenet169", 224, 111)
    assert options_of(paper).pretrain_rounds * paper.local_epochs == 200
    recipe = SiteRecipe(None, SimpleNamespace(study=paper, layout=None, privacy=None), [])
    first, last = (recipe.config(number) for number in (1, paper.rounds))
    assert (first.rate, last.rate, last.optimiser, last.weight_decay) == (1e-3, 5e-4, "sgd", 5e-4)

    # Two anchors with their 111 negatives are 128 images, so these are small.
    small = {"rounds": 1, "local_epochs": 1, "image_size": 32}
    study = new_study(recipe="triplet", recipe_options={"anchors_a_clip": 1}, **keys | small)
    learner = site_with_clips(study, tmp_path)
    state = federate([learner])
    assert state.part_losses["pretrain"][0] > 0 and learner.loaded_network().was_pretrained
    assert state.training_losses[0] == pytest.approx(np.log(2))

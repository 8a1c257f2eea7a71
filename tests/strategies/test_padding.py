import numpy as np
import pytest
import torch

from fedward_strategies.nn.padding import scan_patches
from fedward_strategies.recipes import network_of
from fedward_strategies.recipes.study_file import new_study

SIDE, PATCH = 5, 16


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    model = {"model": "test_vit", "pretrained": False, "image_size": SIDE * PATCH}
    head = {"trainable": "head", "pooling": ["token", "mean", "max"], "find_lesions": True}
    study = new_study(name="s", modality="echo", classes=["a", "b"], **model, **head)
    return network_of(study).eval()


def frames_of(lit):
    """Noise in the lit patches of (n, SIDE, SIDE)."""
    pixels = torch.as_tensor(lit).float().repeat_interleave(PATCH, 1).repeat_interleave(PATCH, 2)
    return pixels[:, None] * (0.1 + torch.rand(len(lit), 3, *pixels.shape[1:]) / 2)


def test_black_inside_the_scan_is_kept_and_black_around_it_is_not():
    scan = np.zeros((SIDE, SIDE), bool)
    scan[1:4, :4] = True
    with_cyst = scan.copy()
    with_cyst[2, 1:3] = False
    found = scan_patches(frames_of(np.stack([with_cyst, scan & False])), SIDE)
    assert found[0].tolist() == scan.ravel().tolist()
    assert found[1].all()


@pytest.mark.parametrize("seed", range(3))
def test_features_are_the_same_alone_in_a_batch_and_under_gradients(network, seed):
    frames = frames_of(np.random.default_rng(seed).random((4, SIDE, SIDE)) < 0.3)
    with torch.no_grad():
        alone = torch.cat([network.features(each[None], [1]) for each in frames])
        together = network.features(frames, [1] * 4)
    masked = network.features(frames.requires_grad_(), [1] * 4)
    torch.testing.assert_close(together, alone, atol=1e-4, rtol=0)
    torch.testing.assert_close(masked, alone, atol=1e-4, rtol=0)


def test_the_blocks_see_only_the_scan(network):
    lit, seen = np.zeros((1, SIDE, SIDE), bool), []
    lit[0, 1:3] = True
    block = network.backbone.blocks[-1]
    with torch.no_grad(), block.register_forward_pre_hook(lambda _, x: seen.append(x[0].shape[1])):
        network.features(frames_of(lit), [1])
    assert seen == [1 + 2 * SIDE]

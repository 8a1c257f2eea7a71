from contextlib import ExitStack

import numpy as np
import pytest
import timm
import torch
from scipy.fft import dctn

from fedward_core import plugins
from fedward_strategies.nn.embedding import outline_embedding
from fedward_strategies.nn.padding import scan_patches
from fedward_strategies.nn.pooling import evened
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


def test_the_embedding_describes_the_scan_and_not_the_black_around_it(network):
    lit, blocks = np.zeros((1, SIDE, SIDE), bool), []
    lit[0, 1:3] = True
    with ExitStack() as hooks, torch.no_grad():
        for block in network.backbone.blocks:
            hooks.enter_context(block.register_forward_hook(lambda *io: blocks.append(io[2][0])))
        embedding = network.features(frames_of(lit), [1])[0, -network.layout.embedding_width :]
    assert len(blocks) == 6
    first, second, third = map(evened, blocks[:3])
    halves = second[0] + third[0], first[1:].std(0, correction=0) / 2
    expected = torch.cat([each[: len(each) // 2] for each in halves])
    torch.testing.assert_close(embedding, expected, atol=1e-4, rtol=0)


def test_an_outline_networks_embedding_has_the_scans_spectrum_and_not_the_blacks():
    block = torch.rand(4, 4) / 2 + 0.1
    frames = torch.zeros(2, 3, 64, 64)
    frames[0], frames[1, :, 16:40, 8:56] = block.tile(16, 16), block.tile(6, 12)
    whole, framed = outline_embedding([torch.ones(2, 4, 16, 16)], frames)
    spectrum = np.abs(dctn(block.tile(2, 2).numpy(), norm="ortho")).ravel()[1:]
    assert whole.numpy() == pytest.approx([0.5] * 4 + [*np.log(spectrum + 1e-4) / 20], abs=1e-3)
    torch.testing.assert_close(framed, whole, atol=1e-3, rtol=0)


def test_a_plug_in_that_is_a_transformer_is_embedded_by_its_output(monkeypatch):
    module = timm.create_model("test_vit", num_classes=0, img_size=SIDE * PATCH)
    monkeypatch.setattr(plugins, "installed", lambda kind: ["own"])
    monkeypatch.setattr(plugins, "load", lambda kind, name: lambda *_: module)
    model = {"model": "own", "pretrained": False, "image_size": SIDE * PATCH}
    network = network_of(new_study(name="s", modality="echo", classes=["a", "b"], **model)).eval()
    with torch.no_grad():
        top, embedding = network.features(frames_of(np.ones((2, SIDE, SIDE))), [1, 1]).chunk(2, 1)
    torch.testing.assert_close(embedding, evened(top))

import numpy as np
import pytest
import torch
from captum.attr import GuidedBackprop, LayerGradCam, Saliency
from torch import nn
from torch.nn import functional

from fedward_strategies.nn.gradcam import largest_region, maps_of, scaled
from fedward_strategies.recipes import network_of
from tests.support.learners import tiny_study
from tests.support.tasks import tensor_task_for

VIT = {"model": "test_vit", "image_size": 96}


def evidence_of(network, number):
    def evidence(frames):
        logits = network.logits(network.features(frames, [1] * len(frames)))
        return tensor_task_for(False).log_odds(logits)[:, number]

    return evidence


@pytest.mark.filterwarnings("ignore::UserWarning:captum")
def test_a_convolutional_networks_maps_are_captums():
    torch.manual_seed(0)
    network = network_of(tiny_study(image_size=96)).eval()
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.ones_(module.weight)  # Residual branches start switched off.
    nn.init.normal_(network.head.weight)
    frames, evidence = torch.rand(2, 3, 96, 96), evidence_of(network, 1)
    found = maps_of(network, frames, evidence)

    class Whole(nn.Module):
        def forward(self, frames):
            return evidence(frames)

    whole = Whole()
    whole.network = network
    for module in network.modules():
        module.inplace = False  # Captum's hooks need that.
    frames.requires_grad_()
    cam = LayerGradCam(whole, network.backbone.layer4).attribute(frames, relu_attributions=True)
    cam = functional.interpolate(cam, 96, mode="bilinear")[:, 0]
    expected = {
        "grad_cam": cam,
        "guided_grad_cam": cam * GuidedBackprop(whole).attribute(frames).abs().amax(1),
        "saliency": Saliency(whole).attribute(frames).amax(1),
    }
    for name, values in expected.items():
        assert values.max() > 0
        assert (getattr(found, name) - values).abs().max() < 1e-3 * values.max()
    assert all(each.grad is None for each in network.parameters())


@pytest.mark.parametrize(
    "settings",
    [
        {"image_size": 96, "trainable": "head", "pooling": ("mean", "max")},
        {**VIT, "trainable": "last-2"},
        {**VIT, "trainable": "head", "pooling": ("mean", "spread")},
        {**VIT, "trainable": "head", "pooling": ("token", "max", "min")},
    ],
)
def test_each_class_is_found_where_its_own_sign_is(settings):
    """A red and a blue square, and a head that is fitted to tell which a picture has."""
    torch.manual_seed(0)
    network = network_of(tiny_study(**settings)).eval()

    def picture(*squares):
        frame = 0.3 + 0.02 * torch.rand(3, 96, 96)
        for channel, x, y in squares:
            frame[channel, y : y + 32, x : x + 32] = 1
        return frame

    places = [(x, y) for x in (0, 32, 64) for y in (0, 32, 64)]
    with torch.no_grad():
        red, blue = (
            network.features(torch.stack([picture((channel, *at)) for at in places]), [1] * 9)
            for channel in (0, 2)
        )
        red, blue = (each.mean(0)[: network.head.in_features] for each in (red, blue))
        network.head.weight[1] = blue / blue.norm() - red / red.norm()
    both = picture((0, 0, 32), (2, 64, 0))[None]
    for number, (x, y) in enumerate([(0, 32), (64, 0)]):
        maps = maps_of(network, both, evidence_of(network, number))
        x0, y0, x1, y1 = largest_region(maps.grad_cam[0].numpy())
        assert x <= (x0 + x1) / 2 <= x + 32 and y <= (y0 + y1) / 2 <= y + 32
        assert maps.guided_grad_cam.max() > 0 and maps.saliency.max() > 0


def test_the_box_is_round_the_largest_region_and_not_the_highest():
    heat = np.zeros((20, 30), np.float32)
    assert largest_region(heat) is None
    heat[1, 1], heat[5:9, 10:20], heat[12:, :] = 1, 0.6, 0.4
    assert largest_region(heat) == (10, 5, 20, 9)


def test_scaling_keeps_an_empty_map_empty_and_a_single_spot_bright():
    maps = torch.zeros(2, 20, 20)
    maps[1, 3, 4] = 1e-9
    assert torch.equal(scaled(maps), (maps > 0).float())

import pytest

from fedward_strategies.licence import weights_licence
from fedward_strategies.recipes.study_file import new_study


def licence(**settings):
    return weights_licence(new_study(name="a", modality="echo", classes=("a", "b"), **settings))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "vit_small_patch14_dinov2.lvd142m as apache-2.0."),
        ({"model": "convnextv2_atto"}, "cc-by-nc-4.0, which forbids commercial use."),
        ({"model": "a-plug-in"}, "No licence is on record for the weights of a-plug-in"),
        ({"pretrained": "own.safetensors"}, "from a file, whose own licence applies"),
        ({"recipe": "chdnet", "recipe_options": {"detector": "resnet34"}}, "for resnet34 as"),
    ],
)
def test_each_pretrained_network_has_its_licence_named(settings, words):
    assert words in licence(**settings)


def test_random_weights_have_no_licence():
    assert licence(pretrained=False) is None

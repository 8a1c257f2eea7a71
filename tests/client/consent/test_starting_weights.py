"""A site starts only from a published backbone and the seed, unless the terms say otherwise."""

import re

import numpy as np
import pytest
import safetensors.torch
import timm
from huggingface_hub import try_to_load_from_cache

from fedward.simulation.output import Output
from fedward_client.consent.starting_weights import keep_positions, require_approved_start
from fedward_core.protocol.messages import Refusal
from fedward_server.studies.charter import initial_weights, launch
from fedward_strategies.recipes.standard.options import MODEL
from fedward_strategies.recipes.study_file import new_study
from fedward_strategies.starting_weights import seeded_network

SITES = {name: name * 64 for name in "abc"}


class Start:
    """A launched study, and one site's check of its weights."""

    def __init__(self, folder, **written):
        self.study = new_study(name="s", classes=("x", "y"), **{"modality": "fundus"} | written)
        output = Output(folder)
        self.site, hub = output.site("a"), output.coordinator
        self.layout, self.weights = initial_weights(self.study)
        self.charter = launch(hub, self.study, SITES, self.layout, self.weights)
        positions = hub.study(self.charter.digest()).positions
        keep_positions(self.site, positions.read_bytes() if positions.exists() else b"")
        self.seeded = seeded_network(self.charter.study)

    def check(self, tensor=None, by=0.01):
        weights = self.weights.copy()
        if tensor:
            self.layout.split(weights)[tensor].reshape(-1)[-1] += by
        require_approved_start(self.site, self.charter, self.seeded, weights)


def published(model):
    path = try_to_load_from_cache(
        timm.models.get_pretrained_cfg(model).hf_hub_id, "model.safetensors"
    )
    if not isinstance(path, str):
        pytest.skip(f"{model} has not been downloaded")
    return path


def test_random_weights_are_rebuilt_from_the_seed(tmp_path):
    start = Start(tmp_path, model="test_resnet", pretrained=False, image_size=32, seed=7)
    assert not start.charter.unknown_weights
    start.weights = np.nextafter(start.weights, np.float32(9))
    start.check()
    for tensor, by in (("backbone.layer1.0.conv1.weight", 0.01), ("head.bias", np.nan)):
        with pytest.raises(Refusal, match=tensor):
            start.check(tensor, by)


def test_a_file_of_other_weights_is_declared_unknown(tmp_path):
    file = tmp_path / "own.safetensors"
    safetensors.torch.save_file(timm.create_model("resnet18").state_dict(), file)
    start = Start(tmp_path, model="resnet18", pretrained=str(file), image_size=32)
    assert start.charter.unknown_weights
    start.charter = start.charter.model_copy(update={"unknown_weights": False})
    with pytest.raises(Refusal, match="published backbone"):
        start.check()


def test_the_default_backbone_is_known_at_any_image_size(tmp_path):
    start = Start(tmp_path, pretrained=published(MODEL), image_size=98)
    assert not start.charter.unknown_weights
    start.check("backbone.pos_embed", 1e-7)
    for tensor in ("backbone.pos_embed", "backbone.norm.bias", "head.weight"):
        with pytest.raises(Refusal):
            start.check(tensor)


@pytest.mark.parametrize(
    "written",
    [
        {"recipe": "fusion", "model": "resnet18"},
        {"recipe": "manet", "model": "resnet18"},
        {"recipe": "triplet", "modality": "breast-ultrasound"},
        {"recipe": "chdnet", "modality": "echo", "recipe_options": {"detector": "resnet18"}},
    ],
    ids=str,
)
def test_each_recipes_default_backbones_are_known(tmp_path, written):
    model = new_study(name="s", classes=("x", "y"), **{"modality": "fundus"} | written).model
    start = Start(tmp_path, pretrained=published(model), image_size=64, **written)
    assert not start.charter.unknown_weights
    start.check()
    with pytest.raises(Refusal):
        start.check([t.name for t in start.layout.tensors if re.search("conv1|qkv", t.name)][-1])

"""Backbones from a folder or the hub, and the copy that a site keeps of one."""

import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from huggingface_hub import try_to_load_from_cache

import fedward
from fedward.simulation.output import Output
from fedward_client.consent.approval import approve
from fedward_client.consortium.backbones import MAX_KEPT, BackboneStore
from fedward_client.home import DataSource
from fedward_core.errors import InputError
from fedward_core.files import sha256
from fedward_core.training.weights import Layout, Role, TensorSpec
from fedward_server.studies.charter import initial_weights, launch
from fedward_strategies.audit.verify import audit
from fedward_strategies.consortium import backbone_part
from fedward_strategies.recipes import network_of
from fedward_strategies.recipes.study_file import new_study
from tests.consortium.hospitals import Hospitals
from tests.support.in_process import LAYOUT, STUDY, PointsWork, patients

WIDTH = 16
CONFIG = {"model_type": "vit", "hidden_size": WIDTH, "intermediate_size": 24, "patch_size": 8}
CONFIG |= {"num_hidden_layers": 1, "num_attention_heads": 2}
LINEAR = {f"attention.attention.{part}": (WIDTH, WIDTH) for part in ("query", "key", "value")}
LINEAR |= {"attention.output.dense": (WIDTH, WIDTH), "intermediate.dense": (24, WIDTH)}
LINEAR |= {"output.dense": (WIDTH, 24), "layernorm_before": (WIDTH,), "layernorm_after": (WIDTH,)}


def study_on(model, **keys):
    keys = {"modality": "fundus", "image_size": 16} | keys
    return new_study(name="s", classes=("x", "y"), model=str(model), **keys)


@pytest.fixture
def folder(tmp_path):
    """A tiny vision transformer, as the library transformers saves one."""
    layers = {f"encoder.layer.0.{name}": shape for name, shape in LINEAR.items()}
    layers |= {"layernorm": (WIDTH,), "embeddings.patch_embeddings.projection": (WIDTH, 3, 8, 8)}
    shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    shapes |= {"embeddings.cls_token": (1, 1, WIDTH), "pooler.dense.bias": (WIDTH,)}
    shapes["embeddings.position_embeddings"] = (1, 5, WIDTH)
    random = torch.Generator().manual_seed(0)
    tensors = {
        f"vit.{n}": 0.3 * torch.randn(shape, generator=random) for n, shape in shapes.items()
    }
    (folder := tmp_path / "my model").mkdir()
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(CONFIG))
    scaling = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(scaling))
    return folder


def published_output(folder, frames):
    """The forward pass that transformers documents for a ViT, from the tensors' own names."""
    stored, f = safetensors.torch.load_file(folder / "model.safetensors"), torch.nn.functional

    def of(name):
        name = name if name.startswith("vit") else f"vit.encoder.layer.0.{name}"
        return stored[f"{name}.weight"], stored[f"{name}.bias"]

    scaled = (frames - torch.tensor([0.1, 0.2, 0.3]).view(3, 1, 1)) / 0.5
    patches = f.conv2d(scaled, *of("vit.embeddings.patch_embeddings.projection"), stride=8)
    x = torch.cat([stored["vit.embeddings.cls_token"], patches.flatten(2).mT], 1)
    x = x + stored["vit.embeddings.position_embeddings"]
    even = f.layer_norm(x, (WIDTH,), *of("layernorm_before"))
    heads = (
        f.linear(even, *of(f"attention.attention.{part}")).view(1, 5, 2, -1).transpose(1, 2)
        for part in ("query", "key", "value")
    )
    attended = f.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
    x = x + f.linear(attended, *of("attention.output.dense"))
    wide = f.linear(f.layer_norm(x, (WIDTH,), *of("layernorm_after")), *of("intermediate.dense"))
    x = x + f.linear(f.gelu(wide), *of("output.dense"))
    return f.layer_norm(x, (WIDTH,), *of("vit.layernorm"))[:, 0]


def test_a_site_builds_a_folders_model_from_the_charter_alone(folder):
    study, frames = study_on(folder), torch.rand(1, 3, 16, 16)
    _, weights = initial_weights(study)
    assert study.is_frozen and str(folder.parent) not in study.shared().model_dump_json()
    at_site = network_of(study.shared(), weights).eval()
    expected = published_output(folder, frames)
    torch.testing.assert_close(at_site.run_backbone(frames), expected, atol=1e-3, rtol=0)


def test_a_folder_in_timms_format_keeps_its_weights(tmp_path):
    model = timm.create_model("test_resnet")
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    layout, weights = initial_weights(study_on(tmp_path, image_size=32))
    kept = layout.split(weights)["backbone.conv1.0.weight"]
    np.testing.assert_array_equal(kept, model.conv1[0].weight.detach())


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"auto_map": {"AutoModel": "theirs.Model"}}, "its publisher's code"),
        ({"model_type": "bert"}, "of the type 'bert'"),
        ({"hidden_size": 32}, "another shape"),
        ({"num_hidden_layers": 2}, "another shape"),
        ({"num_hidden_layers": 10**6}, "cannot build the 'depth'"),
        ({"architecture": "resnet18", "model_args": {"checkpoint_path": "x"}}, "'checkpoint_path'"),
        ({"hidden_size": None}, "incomplete or malformed"),
    ],
)
def test_a_model_that_cannot_be_built_is_refused(folder, config, said):
    (folder / "config.json").write_text(json.dumps(CONFIG | config))
    with pytest.raises(InputError, match=said):
        initial_weights(study_on(folder))


def test_a_pickle_and_a_missing_folder_are_refused(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="Other formats are pickles"):
        study_on(folder)
    with pytest.raises(InputError, match="no such folder"):
        study_on(folder / "gone")


def test_dinov2_by_name_is_the_published_backbone(tmp_path, monkeypatch):
    name = "facebook/dinov2-small"
    files = ("model.safetensors", "config.json", "preprocessor_config.json")
    if not all(isinstance(try_to_load_from_cache(name, file), str) for file in files):
        pytest.skip(f"{name} has not been downloaded")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    study, sites = study_on(name, image_size=28), {site: site * 64 for site in "abc"}
    charter = launch(Output(tmp_path).coordinator, study, sites, *initial_weights(study))
    assert charter.study.model == name and not charter.unknown_weights


def test_a_release_needs_its_backbones_folder_no_longer(folder, tmp_path):
    hospitals = Hospitals(tmp_path)
    text = Hospitals.FIRST.replace("test_resnet\npretrained: false", str(folder))
    output = hospitals.run("hub", text.replace("image_size: 32", "image_size: 16"))
    shutil.rmtree(folder)
    assert audit(output.coordinator.path, [output.site("a").path]).ok
    answers = fedward.load(output.release).predict(hospitals.folders["d"]).answers
    assert len(answers) == 60 and len({each.p_positive for each in answers}) > 30


class FrozenPoints(PointsWork):
    def train(self, loss, round_number):
        update = super().train(loss, round_number)
        return replace(update, change=update.change[: LAYOUT.size()])


def test_a_backbone_is_sent_once_and_again_if_the_copy_is_damaged(make_federation, monkeypatch):
    monkeypatch.setattr(backbone_part, "MIN_BYTES", 1)
    backbone = TensorSpec(name="backbone.w", shape=(1000,), role=Role.FROZEN)
    layout = LAYOUT.model_copy(update={"tensors": (*LAYOUT.tensors, backbone)})
    federation, weights = make_federation(), np.linspace(0, 1, layout.size(), dtype=np.float32)
    output, keys = federation.output, federation.charter.sites

    def sent_whole(name):
        study, sent = STUDY.model_copy(update={"name": name, "rounds": 1}), []
        federation.charter = charter = launch(output.coordinator, study, keys, layout, weights)
        for site in keys:
            approve(output.site(site), charter, DataSource(folder=output.path), "0" * 64)
            federation.work[site] = FrozenPoints(charter, 0, patients())

        def intercept(site, packet, answer):
            sent.extend([site] * (bytes(packet.payload) == weights.tobytes()))
            return answer(packet)

        federation.intercept = intercept
        federation.run()
        return sent

    assert sent_whole("first") == ["a", "b", "c"]
    (copy,) = output.site("b").backbones.iterdir()
    copy.write_bytes(b"damaged")
    assert sent_whole("second") == ["b"]


def test_only_the_latest_backbones_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(backbone_part, "MIN_BYTES", 1)
    tensor = TensorSpec(name="backbone.w", shape=(1,), role=Role.FROZEN)
    layout, store = Layout(tensors=(tensor,), embedding_width=1), BackboneStore(tmp_path)
    backbones = [np.float32(number).tobytes() for number in range(MAX_KEPT + 1)]
    for number, each in enumerate(backbones):
        store.keep(layout, each)
        os.utime(tmp_path / f"{sha256(each)}.f32", (number, number))
    assert [store.completed(layout, sha256(e), b"") for e in backbones] == [None, *backbones[1:]]

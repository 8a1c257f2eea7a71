import json
import shutil
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

import fedward
from fedward_client.inference.decision_rule import rule_for
from fedward_client.inference.export import export
from fedward_client.inference.export.check import largest_difference
from fedward_client.inference.model import Model
from fedward_client.training.personalisation import Personalisation
from fedward_core.files import sha256
from fedward_core.study.release import read_release
from fedward_strategies.nn.network import Network
from fedward_strategies.statistics.personal_head import PersonalHead
from tests.support.command import fedward as command


def agreeing(folder, model, images):
    """The exported model's answers for real files, once they are seen to be `model`'s."""
    files = sorted(images.glob("*.png"))[:12]
    rows = model.predict(*files).rows
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    names = ["probabilities", "in_set", "unfamiliar", "refer"]
    pixels = np.stack([model.pixels(file) for file in files])
    probabilities, in_set, unfamiliar, refer = session.run(names, {"pixels": pixels})
    outcomes = np.array(json.loads((folder / "model.json").read_text())["outcomes"])
    assert probabilities == pytest.approx(
        np.array([[*r.probabilities.values()] for r in rows]), abs=1e-4
    )
    sets = [tuple(name for name in outcomes[row] if name in model.study.classes) for row in in_set]
    assert sets == [row.set for row in rows]
    assert [*zip(unfamiliar, refer, strict=True)] == [(row.unfamiliar, row.refer) for row in rows]
    return rows


def test_the_command_writes_a_model_that_gives_predicts_answers(lesions, tmp_path):
    home, out = lesions.site("large").path, tmp_path / "onnx"
    options = ("--out", out, "--home", home, "--confidence", 0.8, "--json")
    cache = tmp_path / ".cache"
    user = {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(cache)}
    result = command("export", lesions.release, *options, env=user)
    # With its telemetry on, ONNX Runtime keeps a device id and a queue of events here.
    assert not (cache / "Microsoft").exists()
    assert (result.returncode, result.stderr) == (0, "")
    content = (out / "model.onnx").read_bytes()
    assert json.loads(result.stdout)["model"] == sha256(content)
    assert b"site-packages" not in content
    model = fedward.load(lesions.release, home=home, confidence=0.8)
    rows = agreeing(out, model, lesions.release.parents[1] / "third")
    assert len({row.set for row in rows}) > 1


def test_a_multi_label_model_is_exported_with_a_sites_head_and_layers(findings, tmp_path):
    release, random = read_release(findings.release), np.random.default_rng(0)
    head = PersonalHead(
        0.5, random.normal(size=(Network(release.study).feature_width, 2)), np.ones(2)
    )
    places = np.arange(200)
    own = Personalisation(head, places, 1.5 * release.weights[places])
    shared = rule_for(release.manifest, None, 0.8)
    rule = replace(shared, own=own)
    export(release, b"card", rule, tmp_path)
    agreeing(tmp_path, Model(release, rule), findings.release.parents[1] / "third")
    with pytest.raises(fedward.FedwardError, match="differ from fedward's"):
        largest_difference((tmp_path / "model.onnx").read_bytes(), release, shared)
    with pytest.raises(fedward.InputError, match="not an empty folder"):
        export(release, b"card", rule, tmp_path)


def test_another_models_weights_are_refused_and_nothing_is_written(lesions, findings, tmp_path):
    release = shutil.copytree(lesions.release, tmp_path / "release")
    shutil.copy(findings.release / "weights.safetensors", release)
    result = command("export", release, "--out", tmp_path / "onnx")
    assert result.returncode == 2
    assert "weights.safetensors" in result.stderr
    assert not (tmp_path / "onnx").exists()

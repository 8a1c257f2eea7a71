"""Tests that change their process for good, so test_pretend_device.py gives them their own.

To run some: pytest tests/gpu/on_pretend_device.py -k float16
"""

import os
from unittest import mock

import numpy as np
import pytest
import torch

import fedward
from fedward.demo import echo_images, echo_sites
from fedward.demo.breast_sites import HOSPITALS
from fedward.simulation.output import Output
from fedward_client.device_policy import under_policy_of, wanted_device
from fedward_client.evaluation import finishing
from fedward_client.home import DataSource, SiteHome
from fedward_client.policy import Policy
from fedward_client.runtime.study_work import StudyWork
from fedward_client.tasks import TASKS
from fedward_client.tasks import finishing as task_finishing
from fedward_client.training import device, trainer
from fedward_client.training.corrections import GradientCorrections
from fedward_client.training.features.batches import features_of
from fedward_core.errors import FedwardError
from fedward_core.files import write_atomic
from fedward_core.progress import silent
from fedward_core.study.config import OptimiserConfig
from fedward_core.training.site import TrainingJob
from fedward_strategies.nn.augment import as_batch
from fedward_strategies.recipes import RECIPES, network_of
from fedward_strategies.recipes.study_file import new_study
from tests.gpu import pretend_device
from tests.support import small_study
from tests.support.learners import pictures, tiny_study
from tests.tasks import hearts

BRIGHT = np.arange(16) % 2 == 0
PIXELS = pictures(BRIGHT)

CLASSES = ("normal", "weak")
FROZEN = {"trainable": "head", "pooling": ("mean", "spread")}
DESCENDED = {"model": "test_vit", "trainable": "head", "folds": 2, "pooling": ("mean", "max")}
LOOPS = {"classes": echo_images.DEFECTS, "multi_label": True, "clip_frames": 2}
PRETRAINING = {"pretrain_rounds": 1, "anchors_a_step": 2, "negatives": 4}
STUDIES = {
    "frozen": FROZEN | {"model": "test_vit", "find_lesions": True, "positive": "weak"},
    "standard": {"model": "test_vit", "trainable": "last-1", "compare_alone": True},
    "mlicp": {"multi_label": True, "trainable": "head"},
    "manet": {},
    "fusion": {"recipe_options": {"svm_steps": 2}},
    "triplet": LOOPS | {"recipe_options": PRETRAINING},
    "chdnet": LOOPS | {"recipe_options": {"detector_rounds": 1}},
    # As these four are by default.
    "manet, frozen": DESCENDED,
    "fusion, frozen": DESCENDED | {"recipe_options": {"svm_steps": 2}},
    "triplet, frozen": DESCENDED | LOOPS | {"recipe_options": PRETRAINING},
    "chdnet, frozen": DESCENDED | LOOPS | {"find_lesions": True},
    "segmentation": {"task": "segmentation", "classes": ["ventricle"]},
    "regression": {"task": "regression", "target": "grams"},
    "regression, frozen": FROZEN | {"task": "regression", "target": "grams"},
    "ejection-fraction": {"task": "regression", "target": "ef", "measure": "ejection-fraction"},
}


@pytest.fixture(scope="session", autouse=True)
def plugged_in():
    pretend_device.plug_in()


@pytest.fixture(autouse=True)
def card(monkeypatch):
    monkeypatch.setattr(pretend_device, "card", pretend_device.Card())
    device._choose.cache_clear()
    return pretend_device.card


@pytest.fixture(scope="session")
def exports(tmp_path_factory):
    """Three sites of stills, whose one sheet serves every task, and three of annotated loops."""
    root = tmp_path_factory.mktemp("exports")
    for seed, (name, hospital) in enumerate(HOSPITALS.items()):
        # The first site has the card, which is slow. The others bring enough for a lesion finder.
        folder = hearts.write_stills(root / f"stills-{name}", seed, 35 if seed else 10)
        hearts.rewrite(folder, with_classes)
        # Often enough that every site has defects for chdnet's prototypes and detector.
        with mock.patch.object(echo_sites, "PREVALENCE", 0.75):
            echo_sites.write_loops(root / f"loops-{name}", hospital, 26 if seed else 14)
    return root


def with_classes(rows):
    for number, row in enumerate(rows):
        row["label"] = CLASSES[number // 2 % 2]
        # Only an ejection fraction needs two files a patient, and it needs no label.
        row["label"] *= row["phase"] == "ED"


def network_on_best_device():
    torch.manual_seed(0)
    network = network_of(tiny_study())
    torch.nn.init.normal_(network.head.weight)
    device.to_best_device(network)
    return network


def scored(network):
    return features_of(network, PIXELS.__getitem__, len(PIXELS), silent)


def train(network, optimiser="sgd"):
    """The loss is large enough to overflow float16 at the first scales."""
    targets = torch.tensor(BRIGHT).long().to(network.device)

    def loss(rows, random):
        with device.training_precision(network.device):
            logits = network(*as_batch(PIXELS[rows], network.device))
        return 10 * torch.nn.functional.cross_entropy(logits.float(), targets[rows])

    job = TrainingJob(len(PIXELS), loss, OptimiserConfig(1e-6, 8, 1, optimiser))
    return trainer.train_round(network, job, [0], GradientCorrections(network, 0, None), silent)


def test_every_recipe_and_task_is_tried():
    assert {*RECIPES, *TASKS} - {"classification"} <= set(STUDIES)


@pytest.mark.parametrize("name", STUDIES)
def test_a_study_runs_and_its_release_scores_as_on_the_cpu(
    name, exports, card, tmp_path, monkeypatch
):
    card.has_bfloat16 = list(STUDIES).index(name) % 2 == 0
    settings = small_study.TINY | {"name": name, "modality": "echo", "rounds": 1}
    # The labels owe nothing to the pictures, so the sites may seem to disagree about them.
    settings |= dict.fromkeys(("compare_alone", "tsne", "noise_sweep", "check_labels"), False)
    settings |= {} if "target" in STUDIES[name] else {"classes": CLASSES}
    recipe = next((each for each in RECIPES if name.startswith(each)), "standard")
    study = new_study(**settings | {"recipe": recipe} | STUDIES[name])
    kind = "loops" if "clip_frames" in STUDIES[name] else "stills"
    folders = {site: exports / f"{kind}-{site}" for site in HOSPITALS}
    sources = {site: DataSource(folder=folder) for site, folder in folders.items()}
    site, folder = next(iter(folders.items()))
    output, finish = Output(tmp_path / "out"), StudyWork.finish
    for other in folders.keys() - {site}:  # As in most federations, and quicker.
        write_atomic(output.site(other).policy_file, Policy(device="cpu").as_yaml())
    # None of the work that is spared touches the card.
    monkeypatch.setattr(trainer, "MIN_STEPS", 1)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr(finishing, "write_site_report", lambda *_: None)
    monkeypatch.setattr(task_finishing, "write_report", lambda *_: None)
    monkeypatch.setattr(
        StudyWork, "finish", lambda work, *given: wanted_device() == "cpu" or finish(work, *given)
    )
    caches = {each: exports / "caches" / each for each in folders}
    small_study.run_in_process(study, sources, output, caches)
    assert card.calls[torch.ops.aten.convolution]
    (held,) = output.site(site).studies()
    summed = {path.name.partition("-")[0] for path in held.steps.glob("*.request.json")}
    assert dict(held.charter().plan).keys() - summed <= {"temperature"}

    image = next(path for path in sorted(folder.glob("*.*")) if path.suffix != ".csv")
    home, found = output.site(site), {}
    for wanted in ("cuda", "cpu"):
        card.calls.clear()
        home.policy_file.write_text(Policy(device=wanted).as_yaml())
        (row,) = fedward.load(output.release, home=home.path).predict(image).rows
        found[wanted] = [*row.probabilities.values(), row.value or 0, row.uncertainty]
        assert bool(card.calls) == (wanted == "cuda")
    assert any(found["cpu"]) and found["cuda"] == pytest.approx(found["cpu"], rel=1e-4, abs=1e-4)


def test_scores_are_not_rounded_to_tf32(monkeypatch):
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.deterministic = True, False
    on_gpu = network_on_best_device()
    exact = scored(on_gpu)
    assert on_gpu.device.type == "cuda" and torch.backends.cudnn.deterministic
    monkeypatch.setenv("FEDWARD_DEVICE", "cpu")
    assert np.allclose(exact, scored(network_on_best_device()), rtol=1e-4, atol=1e-6)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    assert not np.allclose(exact, scored(on_gpu), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("optimiser", ["sgd", "adamw"])
def test_float16_overflows_and_loses_no_step(optimiser, card, monkeypatch):
    card.has_bfloat16 = False
    network, scales, backward = network_on_best_device(), [], trainer._scaled_backward
    monkeypatch.setattr(
        trainer, "_scaled_backward", lambda *given: scales.append(backward(*given)) or scales[-1]
    )
    network.dropout.p, start = 0, network.read_weights()
    train(network, optimiser)
    assert scales[0] < trainer.LOSS_SCALE
    steps = card.calls[getattr(torch.ops.aten, f"_fused_{optimiser}_")]
    assert steps == trainer.MIN_STEPS * (2 if optimiser == "adamw" else 1)  # One call a group.

    monkeypatch.setattr(device, "training_dtype", lambda _: torch.float32)
    monkeypatch.setattr(trainer, "training_dtype", lambda _: torch.float32)
    exact = network_on_best_device()
    exact.dropout.p = 0
    train(exact, optimiser)
    trained = len(network.read_summed_weights("train"))
    moved, wanted = ((each.read_weights() - start)[:trained] for each in (network, exact))
    assert np.linalg.norm(moved - wanted) < 0.1 * np.linalg.norm(wanted)


def test_scoring_takes_smaller_batches_when_memory_runs_out(card):
    network = network_on_best_device()
    whole = scored(network)
    card.max_frames = 3
    assert np.allclose(scored(network), whole, atol=1e-5)
    with pytest.raises(FedwardError, match="too little free memory to score"):
        features_of(network, lambda _: PIXELS[:4, 0], 1, silent)
    with pytest.raises(FedwardError, match="smaller 'batch_size'"):
        train(network)


def test_a_card_without_kernels_is_passed_over_and_named(card, caplog, monkeypatch):
    card.fault = "no kernel image is available for execution on the device"
    assert network_on_best_device().device.type == "cpu"
    assert "GPU cannot be used: this PyTorch has no kernels for the card" in caplog.text
    monkeypatch.setenv("FEDWARD_DEVICE", "cuda")
    with pytest.raises(FedwardError, match="no kernels for the card"):
        network_on_best_device()


def test_a_site_takes_up_a_gpu_that_failed_only_at_its_start(card, tmp_path):
    card.fault = "all CUDA-capable devices are busy"
    assert device.chosen_device().type == "cpu"
    card.fault = None
    (home := SiteHome(tmp_path)).policy_file.write_text(Policy().as_yaml())
    device.require_device(home)
    assert device.chosen_device() == device.Device("cuda", "the GPU (pretend card)")


def test_a_gpu_that_vanishes_is_a_fault_unless_the_policy_says_cpu(card, tmp_path):
    (home := SiteHome(tmp_path)).policy_file.write_text(Policy().as_yaml())
    device.require_device(home)
    card.fault = "unspecified launch failure"
    with pytest.raises(FedwardError, match="GPU has gone: CUDA error: unspecified launch failure"):
        device.require_device(home)
    home.policy_file.write_text(Policy(device="cpu").as_yaml())
    device.require_device(home)
    with under_policy_of(home.path):
        assert device.chosen_device() == device.Device("cpu", "the CPU")

"""Attention on a frozen transformer, where a first head points, and `manet`'s pseudo-labels."""

import json
import math

import numpy as np
import pytest
import torch
from scipy.special import softmax

import fedward
from fedward.simulation.output import Output
from fedward_client.evaluation.results import SiteResults
from fedward_client.home import DataSource
from fedward_client.inference.decision_rule import rule_for
from fedward_client.inference.export import export
from fedward_client.runtime.study_work import StudyWork
from fedward_client.training.cross_fitting import CrossFitting
from fedward_core.study.release import read_release
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels, SplitData
from fedward_strategies.audit.verify import audit
from fedward_strategies.driver import Count, StudyState
from fedward_strategies.recipes import network_of, options_of, plan_of
from fedward_strategies.recipes.fusion.options import Options as FusionOptions
from fedward_strategies.recipes.manet.guesses import ALL_TRAINING
from fedward_strategies.recipes.study_file import new_study
from fedward_strategies.stages.descent import TWO_CLASS_MU, HeadStage
from fedward_strategies.statistics.noise import NO_NOISE
from tests.support import small_study
from tests.support.learners import federate, learner_of, pictures, recipe_of, tiny_study

FROZEN = {"model": "test_vit", "trainable": "head", "folds": 2, "pooling": ("max", "min")}
BRIGHT = np.arange(24) % 2 == 0


def frozen(recipe, options=(), **changes):
    keys = FROZEN | {"rounds": 6, "learning_rate": 1e-4} | changes
    return tiny_study(recipe=recipe, recipe_options=dict(options), **keys)


def stages_of(study):
    return plan_of(study, network_of(study).layout, NO_NOISE).training_stages()


def spotted(ill, seed=0):
    """Noise, with one red patch anywhere in those who are ill, and that patch's place."""
    pixels = pictures(ill, contrast=0, offset=1, seed=seed).repeat(2, 2).repeat(2, 3)
    places = np.random.default_rng(seed).integers(16, size=len(ill))
    for row in np.flatnonzero(ill):
        y, x = 16 * np.array(divmod(places[row], 4))
        pixels[row, 0, y : y + 16, x : x + 16, 0] = 255
    return pixels, places


@pytest.mark.parametrize("recipe", ["manet", "fusion"])
def test_the_default_is_the_standard_model_and_a_named_resnet_is_fine_tuned(recipe):
    def study(**written):
        return new_study(name="s", modality="fundus", classes=("a", "b"), **written)

    own = {"recipe", "recipe_options", "tsne"}
    assert study(recipe=recipe).model_dump(exclude=own) == study().model_dump(exclude=own)
    for written in ({"model": "resnet18"}, {"preset": "paper"}, {"strategy": "fedprox"}):
        tuned = study(recipe=recipe, **written)
        assert tuned.model.startswith("resnet") and not (tuned.folds or tuned.is_frozen)
    assert study(recipe="fusion", recipe_options={"combine": "vote"}).model == "resnet18"
    with pytest.raises(ValueError, match="need three networks"):
        frozen("fusion", {"combine": "vote"})


@pytest.mark.parametrize(
    ("written", "attends"),
    [
        ({}, True),
        ({"recipe_options": {"attention": "false"}}, False),
        ({"modality": "echo"}, False),
        ({"epsilon": 8}, False),
        ({"sweep": {"penalty": [0.1, 1]}}, False),
        ({"pooling": ["mean"]}, False),
        ({"folds": "0"}, False),
        ({"trainable": "last-4"}, False),
    ],
)
def test_standard_attends_to_fundus_photographs_wherever_it_can(written, attends):
    study = new_study(**{"name": "s", "modality": "fundus", "classes": ("a", "b")} | written)
    assert options_of(study).attends(study) == attends == study.recipe_options["attention"]


@pytest.mark.parametrize(
    "written", [{"epsilon": 8}, {"sweep": {"penalty": [0.1, 1]}}, {"pooling": ["mean"]}]
)
def test_attention_that_cannot_work_is_refused(written):
    with pytest.raises(ValueError, match="attention"):
        new_study(
            name="s",
            modality="fundus",
            classes=("a", "b"),
            recipe_options={"attention": True},
            **written,
        )


@pytest.mark.parametrize(("recipe", "ill"), [("manet", "bright"), ("fusion", "dark")])
def test_attention_finds_the_lesion_of_whichever_class_is_positive(tmp_path, recipe, ill):
    study = frozen(recipe, image_size=64, positive=ill)
    learner = learner_of(study, tmp_path, (ill == "bright") == BRIGHT, spotted(BRIGHT)[0])
    federate([learner])
    network, (pixels, places) = learner.loaded_network(), spotted(BRIGHT, seed=1)
    frames = torch.from_numpy(pixels[:, 0]).permute(0, 3, 1, 2) / 255
    with torch.no_grad():
        found = network.attention(frames, network.layers(frames))[:, 0].argmax(1).numpy()
        said = network.logits(network.features(frames, [1] * len(frames))).argmax(1).numpy()
    assert (found == places)[BRIGHT].all()
    assert ((said == study.classes.index(ill)) == BRIGHT).mean() > 0.9


def test_both_heads_together_spend_what_the_standard_one_does():
    heads = [each for each in stages_of(frozen("manet")) if isinstance(each, HeadStage)]
    assert len(heads) == 2
    assert math.hypot(*(each.mu for each in heads)) == pytest.approx(TWO_CLASS_MU)


def test_a_calibration_score_owes_nothing_to_its_own_label(tmp_path):
    """Labels are unrelated to these images, so only a patient's own label can make them fit."""
    labels = np.random.default_rng(0).random(40) < 0.5
    pixels, _ = spotted(np.zeros(40, bool))

    def first_fold(labels):
        """Its features and margins: under the release, and as they calibrate."""
        learner = learner_of(frozen("manet", image_size=64), tmp_path, labels, pixels)
        federate([learner])
        splits = Split.TEST, Split.CALIBRATION
        features = np.array([learner.features(each)[::2] for each in splits])
        return features, np.array([learner.outputs(each).logits[::2] @ [-1, 1] for each in splits])

    # The fold's patients exchange their labels, which keeps the site's case mix.
    changed = labels.copy()
    changed[::2] = np.roll(labels[::2], 1)
    features, margins = map(np.subtract, first_fold(labels), first_fold(changed))
    seen, left_out = np.abs(features).mean(axis=(1, 2))
    assert left_out < 0.1 * seen
    seen, left_out = margins @ (1.0 * labels - changed)[::2]
    assert abs(left_out) < 0.15 * seen


def test_a_study_with_attention_outlasts_a_restart_and_is_exported_and_continued(
    tmp_path, monkeypatch
):
    keys = FROZEN | {"rounds": 2, "positive": "malignant", "unit": "patient"}
    keys |= {"recipe_options": {"attention": True}}
    study = new_study(**small_study.TINY | keys, name="s", classes=small_study.CLASSES)
    how = {"images_a_patient": 2, "words": {}}
    sources = {
        name: DataSource(folder=small_study.write_pictures(tmp_path / name, seed, count, **how))
        for seed, (name, count) in enumerate({"a": 80, "b": 30, "c": 30}.items())
    }
    steady = small_study.run_in_process(study, sources, Output(tmp_path / "steady"))
    finish = StudyWork.finish

    def with_nothing_in_memory(work, *given):
        work._learner._features, work._learner._out_of_fold = {}, None
        work._learner._cross_fitting = CrossFitting(work._learner)
        finish(work, *given)

    monkeypatch.setattr(StudyWork, "finish", with_nothing_in_memory)
    restarted = small_study.run_in_process(study, sources, Output(tmp_path / "restarted"))
    one, other = (
        json.loads(each.site("a").studies()[0].calibration.read_text()) | {"release": None}
        for each in (steady, restarted)
    )
    assert one == other
    assert 0 < SiteResults.load(steady.site("a").studies()[0].results).membership.value < 1

    # An export checks itself against ONNX Runtime.
    release = read_release(steady.release)
    export(release, b"", rule_for(release.manifest, None), tmp_path / "onnx")
    model = fedward.load(steady.release)
    assert len(model.predict(tmp_path / "b").answers) == 15
    assert model.predict(tmp_path / "b/0.png", explain=tmp_path / "why").rows[0].details["pictures"]

    # Training on from the release keeps its first head.
    for seed, name in enumerate(sources, 5):
        folder = small_study.write_pictures(tmp_path / f"later-{name}", seed, 60, **how)
        sources[name] = DataSource(folder=folder)
    later = new_study(name="later", classes=study.classes, start_from=str(steady.release))
    continued = small_study.run_in_process(later, sources, Output(tmp_path / "continued"))
    assert audit(continued.coordinator.path, [continued.site("a").path]).ok
    old, new = (
        each.manifest.charter.layout.split(each.weights)
        for each in (release, read_release(continued.release))
    )
    assert old["first_evidence"].any()
    assert np.array_equal(old["first_evidence"], new["first_evidence"])
    assert not np.array_equal(old["head.weight"], new["head.weight"])


def test_guesses_add_gradients_as_labels_would_and_never_outweigh_them(tmp_path):
    study = frozen("manet", {"attention": False, "threshold": 0.6})
    others = np.arange(48) % 3 == 0
    learner = learner_of(study, tmp_path, BRIGHT, None, pictures(others, seed=1))
    state = federate([learner])
    stage, point = stages_of(study)[-1], state.descents["train"].point
    assert stage.patients(state) == 2 * len(BRIGHT)
    problem = stage.problem_at(learner, state)
    inputs = stage.scaled(learner.standardised(learner.training_features()))
    guessed = softmax(problem.logits(point)[24:], axis=1)
    assert (guessed.max(1) >= 0.6).all() and (guessed.argmax(1) == others).all()
    problem._offset[:], problem.clip = 0, math.inf
    expected = np.zeros(inputs.shape[1])
    for rows, truth, weight in ((inputs[:24], BRIGHT, 1), (inputs[24:], others, 0.5)):
        logits = rows @ point[:, :-1].T + point[:, -1] + np.log(np.bincount(truth) + 1)
        expected += weight * (softmax(logits, axis=1)[:, 1] - truth) @ rows
    assert problem.gradient(point)[1, :-1] == pytest.approx(expected, abs=1e-4)


def test_a_site_without_labels_joins_a_step_only_with_two_sure_answers(tmp_path):
    study = frozen("manet", {"threshold": 0.6})
    teacher, alone = (learner_of(study, tmp_path, BRIGHT, None, pictures(BRIGHT)) for _ in "ab")
    nobody = Labels(np.zeros(0, np.int64), np.zeros((0, 2), bool))
    empty = dict.fromkeys(Split, nobody), dict.fromkeys(Split, ())
    alone._split_data = SplitData(*empty, alone.unlabelled())
    counts = {Split.TRAIN: Count(1, 24, 24)}, {ALL_TRAINING: Count(2, 48, 48)}
    untrained, recipe = StudyState(alone.model, *counts), recipe_of(alone)
    assert recipe.descend(recipe.stages["train"], untrained) is None
    trained, recipe = federate([teacher, alone]), recipe_of(alone)
    assert recipe.descend(recipe.stages["first"], trained) is None
    assert recipe.descend(recipe.stages["train"], trained)[0].values.any()


@pytest.mark.parametrize("changes", [{}, {"classes": tuple("abc")}, {"multi_label": True}])
def test_the_svms_residuals_are_the_gradient_of_a_squared_hinge(changes):
    study = frozen("fusion", **changes)
    count, stage = len(study.classes), stages_of(study)[-1]
    logits = torch.randn(9, count, generator=torch.manual_seed(0), requires_grad=True)
    truth, priors = np.eye(count, dtype=bool)[np.arange(9) % count], np.linspace(0, 1, count)
    adjusted = 2 * logits + torch.tensor(priors)
    margins = adjusted / 2 if study.multi_label else adjusted - adjusted.mean(1, keepdim=True)
    loss = (1 - torch.tensor(2.0 * truth - 1) * margins).relu().square().sum()
    (loss / (4 if study.multi_label else 8)).backward()
    ours = stage.residuals(2 * logits.detach().numpy(), truth, priors)
    assert ours == pytest.approx(logits.grad.numpy(), abs=1e-5)
    assert stage.rounds == FusionOptions().svm_steps

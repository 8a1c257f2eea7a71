import base64
import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import LinearSVC

import fedward
from fedward.simulation.output import Output
from fedward_client.home import DataSource
from fedward_client.inference.decision_rule import rule_for
from fedward_client.inference.export import export
from fedward_client.recipes.fusion.report import Fusion, compared
from fedward_client.training.learner import Learner
from fedward_core.study.release import read_release
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels
from fedward_strategies.audit.verify import audit
from fedward_strategies.driver import GlobalWeights, StudyState, SumResult, drive
from fedward_strategies.nn.augment import as_batch
from fedward_strategies.nn.gradcam import maps_of, scaled
from fedward_strategies.recipes import network_of, options_of, plan_of
from fedward_strategies.recipes.fusion import image_sets, released
from fedward_strategies.recipes.fusion.ensemble import averaged, voted
from fedward_strategies.recipes.fusion.options import IMAGE_SETS
from fedward_strategies.recipes.study_file import new_study
from fedward_strategies.secure_sum.fixed_point import Part, encode
from fedward_strategies.statistics.noise import NO_NOISE
from tests.support import small_study
from tests.support.learners import federate, learner_of, pictures, recipe_of, tiny_study
from tests.support.svm import svm_fitted
from tests.support.tasks import tensor_task_for

BRIGHT = np.arange(12) % 2 == 0


def fusion(options=(), **changes):
    return tiny_study(recipe="fusion", recipe_options=dict(options), **{"rounds": 1} | changes)


def made_up(study, sizes=(300, 150, 60)):
    """Sites with correlated features on many scales, overlapping classes and their own case mix."""
    random, width = np.random.default_rng(0), network_of(study).joined_width
    count = len(study.classes)
    mixing, means = random.normal(size=(12, width)), 0.7 * random.normal(size=(count, 12))
    scales = np.exp(random.uniform(-1, 1, width))

    def site(size, skew):
        truth = np.eye(count, dtype=bool)[(count * random.random(size) ** skew).astype(int)]
        if study.multi_label:
            truth = random.random((size, count)) < 0.4 / skew
        hidden = truth @ means + random.normal(size=(size, 12))
        rows = np.float32(3 + (hidden @ mixing + 2 * random.normal(size=(size, width))) * scales)
        cases = Labels(np.arange(size), truth)
        return SimpleNamespace(
            rows=rows, truth=truth, features=lambda _: rows, cases=lambda _: cases
        )

    return [site(size, skew) for skew, size in enumerate(sizes, 1)], site(2000, 1).rows


def pooled_margins(network, sites, new):
    options, svm = options_of(network.study), network.svm

    def inputs(rows):
        return svm.inputs(svm.standardised(torch.tensor(rows)))[:, :-1].numpy()

    def class_weights(truth):
        return (len(truth) + 2) / (2 * (np.where(truth, truth.sum(0), (~truth).sum(0)) + 1))

    rows, truth = (np.concatenate([getattr(s, name) for s in sites]) for name in ("rows", "truth"))
    weights = np.concatenate([class_weights(site.truth) for site in sites]) ** options.balanced
    # Scaling the intercept takes its penalty away.
    peer = LinearSVC(C=options.c, dual=False, tol=1e-6, intercept_scaling=100)
    pairs = zip(truth.T, weights.T, strict=True)
    return np.column_stack(
        [peer.fit(inputs(rows), *pair).decision_function(inputs(new)) for pair in pairs]
    )


@pytest.mark.parametrize(
    ("options", "changes"),
    [
        ({"balanced": False}, {}),
        ({"c": 0.5}, {"classes": tuple("abc")}),
        ({}, {"multi_label": True}),
        ({"combine": "rbf", "fourier_features": 256}, {}),
    ],
)
def test_the_federated_svm_is_scikit_learns_pooled_one(options, changes):
    study = fusion(options | {"svm_steps": 150}, **changes)
    sites, new = made_up(study)
    network, _ = svm_fitted(study, sites, clip=1e6)
    ours, theirs = network.logits(torch.tensor(new)).numpy(), pooled_margins(network, sites, new)
    agree = (ours > 0) == (theirs > 0) if study.multi_label else ours.argmax(1) == theirs.argmax(1)
    assert agree.mean() >= 0.985


def test_the_svm_outlasts_abandoned_sums_and_a_site_that_leaves():
    study = fusion({"svm_steps": 200})
    sites, new = made_up(study, (300, 150, 60, 100))

    def absent(step):
        if step.stage == "svm" and step.round in (1, 5):
            return None
        return (3,) if step.round > 7 else ()

    network, state = svm_fitted(study, sites, absent, clip=1e6)
    theirs = pooled_margins(network, sites[:3], new)
    assert np.abs(network.logits(torch.tensor(new)).numpy() - theirs).mean() < 0.05
    assert len(state.abandoned) == 2


@pytest.mark.parametrize("gamma", [None, 1e-4])
def test_fourier_features_give_the_rbf_kernel(gamma):
    study = fusion({"combine": "rbf", "gamma": gamma, "svm_steps": 2})
    [site], _ = made_up(study, [40])
    svm, rows = svm_fitted(study, [site])[0].svm, site.rows
    lifted = svm.inputs(svm.standardised(torch.tensor(rows)))[:, :-1].numpy()
    standardised = svm.standardised(torch.tensor(rows)).numpy()
    kernel = rbf_kernel(rows, gamma=gamma) if gamma else rbf_kernel(standardised, gamma=1)
    assert 0.1 < kernel.mean() < 0.9 and np.abs(lifted @ lifted.T - kernel).mean() < 0.03


def test_vote_and_average_by_hand():
    logits = 3 * np.random.default_rng(0).normal(size=(3, 200, 2))
    given = torch.tensor(logits)
    assert softmax(averaged(given, tensor_task_for(False)), 1) == pytest.approx(
        softmax(logits, 2).mean(0)
    )
    assert expit(averaged(given, tensor_task_for(True)).numpy()) == pytest.approx(
        expit(logits).mean(0)
    )
    assert np.array_equal(
        voted(given, tensor_task_for(False)).argmax(1), logits.argmax(2).sum(0) >= 2
    )
    assert np.array_equal(voted(given, tensor_task_for(True)) > 0, (logits > 0).sum(0) >= 2)
    assert len(np.unique(voted(given, tensor_task_for(True)))) == logits[0].size


def test_no_label_reaches_the_explanation_images(tmp_path):
    study, pixels = fusion(image_size=32, augmentation="none"), pictures(BRIGHT)
    first = learner_of(study, tmp_path, BRIGHT, pixels)
    torch.nn.init.normal_(first.network.head.weight)
    model = GlobalWeights.of(first.network.read_weights())

    def shown(bright, name):
        """What the further network is given in training."""
        learner, seen = learner_of(study, tmp_path, bright, pixels), []
        learner.use(model)
        job = recipe_of(learner).job(name, 1)
        backbone = learner.network.branches[name].backbone
        backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
        torch.manual_seed(0)
        job.loss(np.arange(len(bright)), np.random.default_rng(0))
        return seen[0]

    guided, saliency = (shown(BRIGHT, name) for name in IMAGE_SETS)
    assert torch.equal(guided, shown(~BRIGHT, "guided"))
    assert torch.equal(saliency, shown(~BRIGHT, "saliency"))
    assert not torch.equal(guided, saliency)

    network, (frames, counts) = first.network.eval(), as_batch(pixels, "cpu")
    predicted = network(frames, counts).argmax(1)
    for classes, is_used in ((predicted, True), (1 - predicted, False)):
        maps = maps_of(
            network,
            frames,
            lambda f, c=classes: network.tensor_task.log_odds(network(f, counts)).gather(
                1, c[:, None]
            ),
        )
        assert (
            torch.allclose(
                network.maps_and_features(frames)[0][:, 0], scaled(maps.guided_grad_cam), atol=1e-4
            )
            == is_used
        )


@pytest.mark.parametrize(
    ("options", "changes"),
    [
        ({"combine": "rbf"}, {"trainable": "head", "pooling": ("mean", "spread")}),
        ({"combine": "vote"}, {"multi_label": True}),
        ({"combine": "average"}, {"model": "test_vit", "trainable": "last-1"}),
    ],
)
def test_each_way_of_joining_learns_from_clips_and_is_uncertain(tmp_path, options, changes):
    learner = learner_of(fusion(options, **changes), tmp_path, BRIGHT, pictures(BRIGHT, frames=2))
    federate([learner])
    network, features = learner.loaded_network(), learner.features(Split.TEST)
    outputs = learner.outputs(Split.TEST)
    for logits in (outputs.logits, *network.each_logits(torch.tensor(features)).detach().numpy()):
        margins = logits[:, 1] - logits[:, 0]
        assert margins[BRIGHT].mean() > margins[~BRIGHT].mean()
    assert outputs.logits == pytest.approx(
        network.logits(torch.tensor(features)).detach(), abs=1e-4
    )
    assert (outputs.uncertainty > 0).all()
    assert network.outputs(features[3:4], 1.0).uncertainty == outputs.uncertainty[3]


def test_the_papers_settings_take_a_step(tmp_path):
    study = new_study(
        name="s", modality="fundus", classes=("a", "b"), recipe="fusion", preset="paper"
    )
    rates = [study.rate_in(number) for number in (40, 41, 81, 160)]
    assert rates == pytest.approx([1e-3, 1e-4, 1e-5, 1e-6])
    pixels = np.random.default_rng(0).integers(256, size=(2, 1, 64, 64, 3), dtype=np.uint8)
    network = network_of(study).eval()
    assert network.joined_width == 6144
    stages = [
        (stage.name, stage.rounds)
        for stage in plan_of(study, network.layout, NO_NOISE).training_stages()
    ]
    assert stages[:4] == [("train", 160), ("guided", 160), ("saliency", 160), ("moments", 1)]
    frames, counts = as_batch(pixels, "cpu")
    torch.nn.functional.cross_entropy(network(frames, counts), torch.arange(2)).backward()
    torch.optim.SGD(network.head.parameters(), study.learning_rate).step()
    assert network.maps_and_features(frames[:1])[0][0, 1].max() == 1


def test_what_cannot_work_is_refused():
    with pytest.raises(ValueError, match="choose another 'strategy'"):
        fusion(strategy="fedbn")


def test_the_comparison_by_hand():
    truth = np.arange(12) < 6
    margins = np.array([6, 5, 4, 3, 1, -1, 2, -2, -3, -4, -5, -6.0])
    ways = {"base": np.c_[-margins, margins], "vote": np.c_[~truth, truth] * 1.0}
    [found] = compared(ways, Labels(np.arange(12), np.c_[~truth, truth]), fusion())
    base, vote = found.results.values()
    assert (base.auc, base.sensitivity.value, base.kappa) == pytest.approx((34 / 36, 5 / 6, 2 / 3))
    assert [base.precisions[n] for n in (66, 67, 100)] == [1, 0.833, 0.857]
    assert vote.auc_less_base.value == pytest.approx(2 / 36)
    [few] = compared(ways, Labels(np.arange(12) // 2, np.c_[~truth, truth]), fusion())
    assert (few.patients, few.results) == (3, {})


@pytest.mark.parametrize("is_frozen", [True, False])
def test_a_whole_study(tmp_path, monkeypatch, is_frozen):
    extract, passes = Learner._extracted, []

    def noting(learner, model, split):
        passes.append((learner, split, learner.network.behind_features(learner.weights).tobytes()))
        return extract(learner, model, split)

    monkeypatch.setattr(Learner, "_extracted", noting)
    settings = {"recipe": "fusion", "recipe_options": {"svm_steps": 5}, "compare_alone": False}
    settings |= {"positive": ["benign", "malignant"], "sensitivity": 0.8}
    if is_frozen:
        settings |= {"model": "test_vit", "trainable": "head", "folds": 2, "pooling": ["max"]}
        settings |= {"compare_alone": True, "tsne": False}
    study = new_study(
        **small_study.TINY | settings, name="s", classes=small_study.CLASSES, rounds=1
    )
    sources = {
        name: DataSource(folder=small_study.write_pictures(tmp_path / name, seed, count, words={}))
        for seed, (name, count) in enumerate({"a": 110, "b": 14, "c": 14}.items())
    }
    output = small_study.run_in_process(study, sources, Output(tmp_path / "out"))
    home = output.site("a").path
    assert len(passes) == len(set(passes)), "a split's features were computed twice"
    assert audit(output.coordinator.path, [home]).ok
    [folder] = output.site("a").studies()
    stage = "train" if is_frozen else "svm"
    asked = [path.read_text() for path in folder.steps.glob(f"{stage}-*.request.json")]
    assert len(asked) == 5 and len({json.loads(each)["weights"] for each in asked}) == 1

    model = fedward.load(output.release, home=home)
    [row] = model.predict(tmp_path / "b" / "0.png", explain=tmp_path / "why").rows
    assert row.set and row.uncertainty > 0
    assert row.p_positive == pytest.approx(1 - row.probabilities["normal"])
    assert row.refer == (row.decision != "negative")
    assert len(row.details["pictures"]) == 5 and (tmp_path / "why/0.input-guided.png").exists()
    assert fedward.drift(tmp_path / "b", home=home).report
    stored = Fusion.load(folder.path / "appendices" / "fusion.json")
    ways = ["base", *["vote", "average"] * (not is_frozen), "linear"]
    assert ways in [list(each.results) for each in stored.classes]
    page = (folder.path / "report.html").read_text()
    assert "Linear SVM (released)" in page and "Precision against" in page
    assert ("t-SNE" in page) == study.tsne

    release = read_release(output.release)
    with pytest.raises(fedward.InputError, match="cannot be exported"):
        export(release, b"", rule_for(release.manifest, None), tmp_path / "onnx")


@pytest.mark.parametrize("written", [False, "no", "off", "0"])
def test_random_layers_are_never_frozen(written):
    assert fusion(model="resnet18", pretrained=written).trainable == "all"


def test_the_replay_of_a_stored_study_releases_no_last_trial_that_other_sites_judged():
    def replayed(steps, absent_from=None):
        study = fusion({"svm_steps": steps})
        layout = network_of(study).layout
        stage, centre = released.SvmStage(study, layout), np.zeros(layout.shape_of("svm.centre"))

        def source(request, state):
            apart = np.frombuffer(base64.b64decode(request.inputs["coefficients"]), "<f4") - 1.0
            slopes = np.linspace(1, 30, len(apart)) * apart
            words = encode(stage.ring, [Part(np.append(slopes @ apart / 2, slopes))])
            return SumResult(stage.ring, words, ("a",) * (request.step.round == absent_from))

        model = GlobalWeights.of(np.zeros(layout.size(), np.float32))
        return drive([stage], StudyState(model, memory=(centre, centre)), source).model.digest

    assert replayed(3) == replayed(4, absent_from=4) != replayed(4)


def test_maps_beyond_the_memory_limit_are_made_again(tmp_path, monkeypatch):
    monkeypatch.setattr(image_sets, "FRAMES_AT_ONCE", 1)
    learner = learner_of(fusion(image_size=32), tmp_path, BRIGHT[:3])
    torch.nn.init.normal_(learner.network.head.weight)
    samples = learner.samples(Split.TRAIN)
    kept = image_sets.ImageSets(learner.network, samples, learner.progress)
    monkeypatch.setattr(image_sets, "MAX_BYTES", 1)
    capped = image_sets.ImageSets(learner.network.train(), samples, learner.progress)
    assert len(capped._maps) == 1
    assert np.array_equal(capped.pixels("guided", 2), kept.pixels("guided", 2))
    assert learner.network.training

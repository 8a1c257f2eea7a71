"""chdnet's parts, each against a plain computation."""

import math
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from pydicom import uid
from scipy.special import expit, softmax
from torch.nn import functional

from fedward_client.recipes.chdnet.predict import frames_to_search
from fedward_client.training.learner import Learner
from fedward_core.errors import InputError
from fedward_core.progress import silent
from fedward_core.protocol.messages import Refusal
from fedward_core.study.modality import Augmentation
from fedward_core.study.splits import Split
from fedward_core.training.data import Annotation, Labels, Sample, SplitData
from fedward_strategies.driver import Count, GlobalWeights, StudyState, SumResult, drive, request_of
from fedward_strategies.recipes import network_of
from fedward_strategies.recipes.chdnet.boxes import BoxedFrame, augmented, boxed_frames, hits
from fedward_strategies.recipes.chdnet.detector import Found
from fedward_strategies.recipes.chdnet.prototypes import PrototypeInputs, PrototypeStage
from fedward_strategies.recipes.chdnet.uncertainty import dropout_masks, learned_variance_loss
from fedward_strategies.secure_sum.fixed_point import Part, encode
from tests.client.data.made import dicom, jpeg, numbered, numbers_in, read
from tests.support.learners import federate, learner_of, pictures, recipe_of, tiny_study
from tests.support.tasks import tensor_task_for

THREE = ("vsd", "normal", "asd")


def chdnet(options=(), **changes):
    normal = {} if "classes" in changes else {"normal": "dark"}
    options = {"detector": "none", **normal, **dict(options)}
    return tiny_study(recipe="chdnet", recipe_options=options, **changes)


def opinionated(study):
    """A fresh network's head is zero, and its cell changes nothing."""
    torch.manual_seed(0)
    network = network_of(study).eval().requires_grad_(False)
    network.head.weight.normal_()
    network.head.bias.normal_()
    if network.cell:
        network.cell.mix.weight.normal_(std=0.2)
    return network


def learner_with(study, folder, samples, truth):
    torch.manual_seed(0)
    network = network_of(study)
    patients = np.unique([each.patient for each in samples], return_inverse=True)[1]
    cases = dict.fromkeys(Split, Labels(patients, np.array(truth, bool)))
    learner = Learner(
        study, network, SplitData(cases, dict.fromkeys(Split, samples)), folder, silent
    )
    learner.use(GlobalWeights.of(network.read_weights()))
    return learner


@pytest.mark.parametrize("multi_label", [False, True])
def test_the_loss_is_cross_entropy_over_the_variance_plus_log_sigma(multi_label):
    logits, truth = [[2.0, -1.0], [0.3, 0.5]], [[1.0, 0.0], [1.0, 0.0]]
    sigmas = np.array([[0.5, 1.5], [2.0, 0.8]])[:, : 2 if multi_label else 1]
    if multi_label:
        entropies = -np.log(np.where(truth, expit(logits), 1 - expit(logits)))
    else:
        entropies = -np.log(softmax(logits, axis=1)[:, :1])
    loss = learned_variance_loss(
        *map(torch.tensor, (logits, np.log(sigmas), truth)), tensor_task_for(multi_label)
    )
    assert loss.item() == pytest.approx(np.mean(entropies / sigmas**2 + np.log(sigmas)), rel=1e-5)


@pytest.mark.parametrize("multi_label", [False, True])
def test_prediction_and_uncertainty_are_the_mean_and_variance_of_dropout_passes(multi_label):
    network = opinionated(chdnet({"passes": 7}, classes=THREE, multi_label=multi_label))
    width = network.head.in_features
    features = np.random.default_rng(0).random((4, network.feature_width), np.float32) / 4
    logits = np.empty((7, 4, 3))
    for number, mask in enumerate(dropout_masks(7, width)):
        for c, (weight, bias) in enumerate(
            zip(network.head.weight, network.head.bias, strict=True)
        ):
            own = features[:, c * width * multi_label :][:, :width]
            logits[number, :, c] = (own * mask) @ weight.numpy() + bias.item()

    def squashed(logits):
        return expit(logits) if multi_label else softmax(logits, axis=-1)

    outputs = network.outputs(features, 1.0)
    assert squashed(outputs.logits) == pytest.approx(squashed(logits).mean(0))
    assert outputs.uncertainty == pytest.approx(squashed(logits).var(0).mean(1))
    assert network.outputs(features, 2.0).logits == pytest.approx(outputs.logits / 2)
    assert network.outputs(features[:0], 1.0).logits.shape == (0, 3)


def test_the_feedback_cell_repeats_the_last_block_as_the_paper_spells_it_out():
    network = opinionated(chdnet({"feedback": 2}, classes=THREE, image_size=96))
    net, frames = network.backbone, torch.rand(2, 3, 96, 96)
    stem = net.maxpool(net.act1(net.bn1(net.conv1(network.scaled(frames)))))
    into = net.layer3(net.layer2(net.layer1(stem)))
    first = out = net.layer4(into)
    for _ in range(2):
        scores = functional.conv2d(out, network.head.weight[..., None, None], network.head.bias)
        abnormal = 1 - scores.softmax(1)[:, 1:2]
        abnormal = functional.interpolate(abnormal, size=(6, 6), mode="bilinear")
        into = functional.conv2d(torch.cat([abnormal * into, into], 1), network.cell.mix.weight)
        out = net.layer4(into)
    assert torch.allclose(network.run_backbone(frames), out.mean((2, 3)), atol=1e-5)
    assert not torch.allclose(out, first, atol=1e-2)


@pytest.mark.parametrize("model", ["mobilenetv3_small_100", "resnet18"])
def test_on_each_backbone_a_fresh_cell_changes_nothing_and_then_learns(model):
    network = network_of(chdnet(model=model, image_size=64)).eval()
    frames = torch.rand(2, 3, 64, 64)
    top = network.run_backbone(frames)
    assert torch.allclose(top, network.backbone(network.scaled(frames)), rtol=1e-3, atol=1e-6)
    (gradient,) = torch.autograd.grad(top.sum(), network.cell.mix.weight)
    assert all(half.any() for half in gradient.chunk(2, dim=1))


def test_each_defect_pools_a_clips_frames_by_its_own_odds():
    network = opinionated(chdnet(multi_label=True))
    frames = torch.rand(5, 3, 32, 32) * torch.arange(5).view(5, 1, 1, 1)
    alone = network(frames, [1] * 5).numpy()
    expected = np.stack([(softmax(each, axis=0) * each).sum(0) for each in (alone[:4], alone[4:])])
    assert network(frames, [4, 1]).numpy() == pytest.approx(expected, abs=1e-4)
    assert network.logits(network.features(frames, [4, 1])).numpy() == pytest.approx(
        expected, abs=1e-4
    )


def test_key_frames_are_the_nearest_to_the_prototype_or_else_the_likeliest():
    network = opinionated(chdnet(multi_label=True))
    top = torch.rand(20, network.head.in_features)
    network.prototypes[0] = torch.rand(top.shape[1])
    distances = [math.dist(row, network.prototypes[0].tolist()) for row in top.tolist()]
    assert network.key_frames(top, 0) == np.argsort(distances)[:3].tolist()
    assert network.key_frames(top, 1) == (-network.head(top)[:, 1]).argsort()[:3].tolist()


def test_a_prototype_is_the_mean_over_patients_and_needs_five_at_each_site(tmp_path):
    study, learners, means = chdnet(multi_label=True), [], []
    for site, patients in enumerate((5, 6, 7, 4)):
        clips = pictures(np.arange(patients + 1) / 8, frames=3, seed=site)
        # The first patient has two clips. Of the key frames, the first shows another defect.
        annotations = [Annotation(0, (1,)), Annotation(1, (0,))]
        samples = [
            Sample(f"p{n % patients}", lambda c=clip: c, lambda c=clip: c[1:], annotations)
            for n, clip in enumerate(clips)
        ]
        learners.append(
            learner_with(study, tmp_path, samples, [[1, n < 4] for n in range(len(clips))])
        )
        top = learners[-1].network.frame_features(clips[:, 2]).numpy()
        means += [(top[0] + top[-1]) / 2, *top[1:-1]] if patients >= 5 else []
    layout, initial = learners[0].network.layout, learners[0].model
    stage, sites = PrototypeStage(study, layout), list(map(recipe_of, learners))

    def source(request, state):
        *joining, declining = [site.contribution(request, state) for site in sites]
        assert all(joining) and declining is None
        vectors = ([Part(part.values) for part in each] for each in joining)
        return SumResult(stage.ring, sum(encode(stage.ring, vector) for vector in vectors))

    state = StudyState(initial, groups={"defect-0": Count(3, 18, 21)})
    found = layout.split(drive([stage], state, source).model.weights)["prototypes"]
    assert found[0] == pytest.approx(np.mean(means, axis=0), abs=1e-4)
    assert not found[1].any()
    assert drive([stage], state, lambda *_: None).model.digest == initial.digest
    rare, unknown = (request_of(stage, state, PrototypeInputs(defect=n)) for n in (1, 2))
    assert not any(site.contribution(rare, state) for site in sites)
    with pytest.raises(Refusal, match="no defect"):
        sites[0].contribution(unknown, state)


def test_without_key_frames_or_boxes_a_clips_label_is_enough_to_find_its_frames(tmp_path):
    def clips_of(seed):
        frames = np.random.default_rng(seed).integers(0, 12, 24)
        clips = pictures(np.zeros(24), frames=12, seed=seed)
        for clip, frame in zip(clips[::2], frames[::2], strict=True):
            clip[frame, 8:24, 8:24, 0] = 255
        return clips, frames

    study = chdnet({"detector": "shared"}, rounds=2, local_epochs=3, batch_size=8, patience=0)
    samples = [Sample(f"p{n}", lambda c=clip: c) for n, clip in enumerate(clips_of(0)[0])]
    learner = learner_with(study, tmp_path, samples, [[0, 1], [1, 0]] * 12)
    assert "detect" not in federate([learner]).part_losses
    network, (clips, frames) = learner.loaded_network(), clips_of(1)
    assert not network.finds_boxes
    assert network.prototypes.any(dim=1).tolist() == [False, True]
    chosen = [network.key_frames(network.frame_features(clip), 1)[0] for clip in clips[::2]]
    assert np.mean(chosen == frames[::2]) > 0.7


@pytest.mark.parametrize(("damaged", "searched"), [(None, range(16)), (4, range(1, 16, 2))])
def test_every_frame_is_searched_unless_one_is_damaged(tmp_path, damaged, searched):
    frames = numbered(16)
    fragments = [b"rubbish!" if n == damaged else jpeg(frame) for n, frame in enumerate(frames)]
    dicom(tmp_path / "a", frames, "YBR_FULL_422", syntax=uid.JPEGBaseline8Bit, fragments=fragments)
    study = chdnet(modality="chest-xray", image_size=96, clip_frames=8)
    numbers, found = frames_to_search(read(tmp_path / "a"), 0, study.preprocessing)
    assert list(numbers) == numbers_in(found) == list(searched)


def test_boxes_follow_their_pixels_through_augmentation():
    torch.manual_seed(0)
    frames = torch.zeros(20, 3, 64, 64)
    frames[:, :, 10:30, 36:60] = 1
    boxes = [torch.tensor([[36.0, 10, 60, 30]])] * 20
    moved, followed = augmented(frames, boxes, Augmentation(True, 30, zoom=0.3, shift=0.1, gain=0))
    for frame, box in zip(moved, followed, strict=True):
        rows, columns = np.nonzero(frame[0].numpy() > 0.5)
        seen = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        assert box[0].tolist() == pytest.approx(seen, abs=1)
    assert {bool(box[0, 0] > 20) for box in followed} == {False, True}


def test_a_drawn_box_is_hit_once_and_only_by_its_own_defect():
    drawn = BoxedFrame(None, 0, [(0, 0, 10, 10), (20, 0, 30, 10)], [0, 1])
    found = [((0, 0, 10, 4), 0), ((0, 0, 10, 6), 0), ((0, 0, 10, 10), 0), ((20, 0, 30, 10), 0)]
    found = [Found(*each, 0.9) for each in (*found, ((21, 0, 30, 10), 1))]
    assert hits(found, drawn) == [None, 0, None, None, 1]


def test_a_box_that_could_be_either_defect_is_not_learnt_from():
    box = (0, 0, 9, 9)
    annotations = [
        Annotation(0, (1,), box),
        Annotation(1, (0, 1), box),
        Annotation(1, (0,), box),
        Annotation(2, (0,)),
    ]
    (frame,) = boxed_frames(replace(Sample("p", None), marks=annotations), chdnet(multi_label=True))
    assert (frame.frame, frame.kinds) == (0, [1])


def test_the_paper_preset_takes_a_step_with_its_own_pyramid_and_anchors():
    study = tiny_study(recipe="chdnet", preset="paper", model="resnet18", image_size=64)
    network = network_of(study)
    detector, frames = network.detector.requires_grad_(True), torch.rand(2, 3, 64, 64)
    anchors = detector.rcnn.rpn.anchor_generator
    assert [side for (side,) in anchors.sizes] == [16, 32, 64, 128, 256]
    assert anchors.aspect_ratios == ((0.5, 1, 2),) * 5
    assert detector.rcnn.roi_heads.score_thresh == 0.3
    assert detector.rcnn.backbone.own.num_features == 2048
    detector.rcnn.roi_heads.fg_bg_sampler.batch_size_per_image = 16  # Only to be quick.
    boxes, kinds = [torch.tensor([[8.0, 8, 40, 30]])] * 2, [torch.tensor([0])] * 2
    detector.loss(frames, boxes, kinds, nullcontext).backward()
    assert detector.rcnn.backbone.own.conv1.weight.grad.any()
    assert network.backbone.conv1.weight.grad is None
    summed = {each.name for each in network.layout.of_stage("detect").summed()}
    assert "detector.rcnn.backbone.own.bn1.running_var" in summed


@pytest.mark.parametrize(
    ("classes", "normal"),
    [
        (THREE, "normal"),
        (("nodule", "No VSD"), "No VSD"),
        (("malignant", "benign"), "benign"),
        (("non-restrictive VSD", "benign", "Normal"), "Normal"),
        (("VSD", "ASD", "PDA"), None),
        (("no flow", "no shunt"), None),
    ],
)
def test_no_disease_is_taken_for_the_normal_class(classes, normal):
    assert chdnet(classes=classes).recipe_options["normal"] == normal


def test_without_a_normal_class_each_has_a_prototype(tmp_path):
    bright = np.arange(12) % 2 == 0
    study = chdnet(classes=("vsd", "asd"), rounds=1)
    learner = learner_of(study, tmp_path, bright, pictures(bright, frames=3))
    federate([learner])
    assert learner.loaded_network().prototypes.any(dim=1).all()


def test_a_site_counts_only_whether_it_has_enough_of_a_defect(tmp_path):
    def counted(ill):
        learner = learner_of(chdnet(), tmp_path, np.arange(12) < ill)
        return len(recipe_of(learner).group("defect-1"))

    assert [counted(ill) for ill in (2, 4, 5, 9)] == [0, 0, 5, 5]


def test_what_cannot_work_is_refused_with_a_remedy():
    with pytest.raises(ValueError, match="trainable: last-1"):
        chdnet(trainable="head")
    with pytest.raises(ValueError, match="must be one of the classes"):
        chdnet({"normal": "drak"})
    for options, fault in (({}, "feedback cell"), ({"feedback": 0, "detector": "shared"}, "four")):
        with pytest.raises(InputError, match=fault):
            network_of(chdnet(options, model="test_vit"))
    assert network_of(chdnet({"feedback": 0}, model="test_vit")).cell is None

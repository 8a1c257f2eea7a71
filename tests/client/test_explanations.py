import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import fedward
from fedward_client.data.decoded import Box, Geometry
from fedward_client.inference.explanations.drawing import drawn, font_for, scan_frames
from fedward_client.inference.explanations.folder import Pictures, words_for
from fedward_client.inference.explanations.maps import explain
from fedward_client.training.personalisation import Personalisation
from fedward_strategies import recipes
from fedward_strategies.nn import network as standard
from fedward_strategies.recipes import network_of
from fedward_strategies.statistics.personal_head import PersonalHead
from tests.client.data import made
from tests.support.command import fedward as command
from tests.support.command import read_rows
from tests.support.learners import tiny_study

KINDS = ("gradcam", "guided-gradcam", "saliency")
PLAIN = Personalisation()


class Brightness(torch.nn.Sequential):
    """A backbone whose features are the picture's colours, so that the right answer is known."""

    def __init__(self):
        super().__init__(torch.nn.AvgPool2d(4), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())


@pytest.fixture
def colours(monkeypatch):
    """Its classes are red and blue."""
    parts = standard.Backbone(Brightness(), 3, [])
    monkeypatch.setattr(standard, "backbone_of", lambda *_: parts)
    network = network_of(tiny_study(image_size=96))
    network.head.weight.data = torch.eye(3)[[0, 2]]
    return network


def squares(count=1):
    """A wide clip: red in frame 3 alone, if there is one, and blue in the first."""
    frames = np.full((count, 120, 240, 3), 60, np.uint8)
    frames[min(3, count - 1), 20:60, 150:200, 0] = frames[0, 70:110, 30:70, 2] = 255
    return frames


def test_each_class_gets_its_own_frame_and_a_box_in_the_originals_pixels(colours, tmp_path):
    dataset = made.read(made.dicom(tmp_path / "loop.dcm", squares(5)))
    red, blue = explain(colours, PLAIN, dataset.pixels(0), dataset.examples[0].picture, [0, 1])
    assert (red.frame, blue.frame) == (3, 0)
    assert red.box == pytest.approx((150, 20, 200, 60), abs=4)
    assert blue.box == pytest.approx((30, 70, 70, 110), abs=4)


def test_a_sites_own_head_is_what_is_explained(colours, tmp_path):
    dataset = made.read(made.save(tmp_path / "a.png", squares()[0]))
    contrary = np.vstack([np.eye(3)[:, [2, 0]], np.zeros((3, 2))])
    own = Personalisation(PersonalHead(0.75, contrary, np.zeros(2)))
    [found] = explain(colours, own, dataset.pixels(0), dataset.examples[0].picture, [0])
    assert found.box == pytest.approx((30, 70, 70, 110), abs=4)


def test_the_black_surround_is_left_out_but_a_black_cyst_is_not(colours, tmp_path):
    pixels = squares()[0]
    pixels[:, :20] = pixels[40:80, 100:140] = 0
    dataset = made.read(made.save(tmp_path / "a.png", pixels))
    [found] = explain(colours, PLAIN, dataset.pixels(0), dataset.examples[0].picture, [0])
    assert not found.saliency[:, :6].any() and found.saliency[24, 48] > 0


def test_a_map_is_drawn_where_the_crop_came_from(colours, tmp_path):
    dataset = made.read(made.save(tmp_path / "a.png", squares()[0]))
    picture = dataset.examples[0].picture
    crop = Box(100, 50, 340, 170)
    geometry = Geometry(width=400, height=300, crop=crop, placed=picture.geometry.placed)
    moved = picture.model_copy(update={"geometry": geometry})
    [found] = explain(colours, PLAIN, dataset.pixels(0), moved, [0])
    assert found.box == pytest.approx((250, 70, 300, 110), abs=4)
    original = np.zeros((300, 400, 3), np.uint8)
    for kind in KINDS[:2]:
        painted = drawn(original, replace(found, box=None), geometry)[kind]
        assert painted.size == (400, 300)
        assert painted.getbbox() == pytest.approx(found.box, abs=16)
    assert drawn(original, found, geometry)["gradcam"].getpixel(found.box[:2]) == (255, 255, 255)
    located = drawn(original, replace(found, lesion=found.grad_cam), geometry)
    assert located["lesion"].getpixel(found.box[:2]) == (255, 255, 255)


def test_what_lies_outside_the_scan_is_hidden_and_the_scan_is_not(tmp_path):
    down, across = np.mgrid[:300, :400]
    fan = (abs(across - 200) < down - 40) & (np.hypot(across - 200, down - 40) < 240)
    screen = np.where(fan, np.random.default_rng(0).integers(60, 200, fan.shape), 0).astype(
        np.uint8
    )
    # A banner above the scan, and a name in a corner of the rectangle around it.
    screen[5:15, 20:380:3] = screen[60:70, 45:110:3] = 255
    path = made.save(tmp_path / "a.png", screen)
    dataset = made.read(path, modality="breast-ultrasound")
    shown = scan_frames(dataset, 0, [0])[0][..., 0]
    assert shown.shape == screen.shape and not (shown == 255).any()
    assert (shown == screen)[fan].mean() > 0.98


def test_a_caption_gets_a_font_that_has_its_script_or_none():
    assert font_for("Frame 3: дефект", 16).getmask("д").getbbox()
    assert font_for("Frame 3: \U0010fffd", 16) is None


@pytest.mark.parametrize("recipe", recipes.RECIPES)
def test_every_recipes_network_is_explained(recipe, tmp_path):
    torch.manual_seed(0)
    network = network_of(tiny_study(recipe=recipe, image_size=64, multi_label=recipe == "mlicp"))
    for name, tensor in network.state_dict().items():
        if name.endswith(("head.weight", "svm.coefficients")):
            tensor[-1] = 1
    dataset = made.read(made.save(tmp_path / "a.png", squares()[0]), size=64)
    [found] = explain(network, PLAIN, dataset.pixels(0), dataset.examples[0].picture, [1])
    assert found.box
    for heat in (found.grad_cam, found.guided_grad_cam, found.saliency):
        assert heat.max() == 1 and heat.std() > 0.01


def test_the_command_keeps_files_of_one_stem_apart_and_overwrites_nothing(lesions, tmp_path):
    inputs, why = tmp_path / "in", tmp_path / "why"
    made.save(inputs / "a" / "scan.png", squares()[0])
    made.save(inputs / "b" / "SCAN.jpg", made.speckle(1))
    made.dicom(inputs / "scan.dcm", squares(5))
    why.mkdir()
    mine = why / "scan.normal-gradcam.png"
    mine.write_text("mine")
    options = ("--home", lesions.site("large").path, "--csv", tmp_path / "p.csv")
    result = command("predict", lesions.release, inputs, "--explain", why, *options)
    assert result.returncode == 0, result.stderr
    rows = {row["file"].rpartition(".")[2]: row for row in read_rows(tmp_path / "p.csv")}
    assert mine.read_text() == "mine"
    assert len({path.name.casefold() for path in why.iterdir()}) == 10
    sizes = {"png": (240, 120), "jpg": (96, 72), "dcm": (240, 120)}
    for suffix, row in rows.items():
        assert json.loads(row["explanations"])[0]["class"] == row["prediction"]
        for kind, path in zip(KINDS, json.loads(row["pictures"]), strict=True):
            assert path.endswith(f".{row['prediction']}-{kind}.png")
            with Image.open(path) as picture:
                assert picture.size == sizes[suffix]


def test_each_predicted_finding_is_explained_and_the_answers_stay(findings, tmp_path):
    model, files = fedward.load(findings.release), findings.release.parents[1] / "third"
    plain = {len(row.prediction): row for row in model.predict(files).rows}
    assert len(plain) > 1
    rows = model.predict(*(row.file for row in plain.values()), explain=tmp_path / "why").rows
    for before, row in zip(plain.values(), rows, strict=True):
        nearest = max(row.probabilities, key=row.probabilities.get)
        explained = tuple(each["class"] for each in row.details["explanations"])
        assert explained == (row.prediction or (nearest,))
        assert len(row.details["pictures"]) == 3 * len(explained)
        assert replace(row, details={}) == before
    assert {path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")} == {0}


def test_a_file_that_goes_meanwhile_keeps_its_prediction(findings, tmp_path):
    files = [made.save(tmp_path / "in" / f"{n}.png", made.speckle(n)) for n in range(2)]

    def progress(activity, done, total):
        if activity == "Scoring":
            files[0].unlink(missing_ok=True)

    model = fedward.load(findings.release)
    gone, kept = model.predict(*files, explain=tmp_path / "why", progress=progress).rows
    assert "cannot be read" in gone.details["not_explained"] and not gone.details["pictures"]
    assert kept.details["pictures"] and list(kept.details) == list(gone.details)


def test_a_folder_among_the_inputs_is_refused_before_any_work(findings, tmp_path):
    model, scan = fedward.load(findings.release), made.save(tmp_path / "in/a.png", squares()[0])
    (tmp_path / "link").symlink_to(scan.parent)
    for given, folder, cause in [
        (scan.parent, scan.parent / "deep" / "why", "lies with the input"),
        (scan.parent, tmp_path / "link" / "why", "lies with the input"),
        (scan, scan.parent, "lies with the input"),
        (scan, scan / "why", "is no folder"),
    ]:
        with pytest.raises(fedward.InputError, match=cause):
            model.predict(given, explain=folder)
    assert list(scan.parent.iterdir()) == [scan]


def test_any_name_makes_a_file_of_its_own_in_the_folder(tmp_path):
    words = words_for(["../a b", "..\\A.B", "肺" * 100])
    pictures = {f"{word}-guided-gradcam": Image.new("L", (1, 1)) for word in words}
    runs = Pictures(tmp_path), Pictures(tmp_path)
    files = ["é" * 120 + ".png", "caf\udce9.png", "1.2.840.1", "1.2.840.1", "a\nb.png", "..png"]
    written = [path for file in files for run in runs for path in run.add(file, pictures)]
    assert len({path.casefold() for path in written}) == len(list(tmp_path.iterdir())) == 36

"""A whole chdnet study of the demo's echo loops, through real sites, secure sums and ledgers."""

import json

import numpy as np
import pytest
from PIL import Image

from fedward import load
from fedward.demo import echo_images
from fedward.demo.breast_images import COLUMNS
from fedward.demo.breast_sites import HOSPITALS
from fedward.demo.echo_sites import landing, write_loops
from fedward.simulation.output import Output
from fedward_client.drift.monitor import report_drift
from fedward_client.home import DataSource
from fedward_client.inference.decision_rule import rule_for
from fedward_client.inference.model import Model
from fedward_core.report import PALETTE
from fedward_core.study.release import read_release
from fedward_strategies.audit import verify
from fedward_strategies.recipes.study_file import new_study
from tests.support.command import read_rows
from tests.support.small_study import run_in_process

STUDY = new_study(
    name="septal defects",
    modality="echo",
    classes=echo_images.DEFECTS,
    multi_label=True,
    positive=echo_images.DEFECTS,
    sensitivity=0.8,
    recipe="chdnet",
    recipe_options={"detector_rounds": 3, "detector_rate": 2e-4},
    model="test_resnet",
    pretrained=False,
    image_size=64,
    clip_frames=10,
    rounds=3,
    local_epochs=4,
    batch_size=6,
    learning_rate=3e-3,
    compare_alone=False,
    noise_sweep=False,
    tsne=False,
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("chdnet")
    for name, hospital in HOSPITALS.items():
        write_loops(root / name, hospital, 32)
    sources = {name: DataSource(folder=root / name) for name in HOSPITALS}
    return run_in_process(STUDY, sources, Output(root / "out"))


@pytest.fixture(scope="module")
def later(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("loops") / "later"
    drawn = write_loops(folder, HOSPITALS["north"], 20, labelled=False)
    return folder, drawn, load(run.release).predict(folder)


def test_key_frames_and_boxes_land_on_the_defect_far_above_chance(later):
    _, drawn, predictions = later
    found = landing(predictions.rows, drawn)
    assert found.defects >= 10
    assert found.key_frames > 5 * found.key_frames_by_chance
    assert found.boxes > 0.25 > 10 * found.boxes_by_chance


def test_the_question_is_about_the_likeliest_defect(later):
    rows, answers = later[2].rows, later[2].answers
    assert [each.files for each in answers] == [(row.file,) for row in rows]
    for row in rows:
        assert row.p_positive == pytest.approx(max(row.probabilities.values()))
        assert row.refer == (row.decision != "negative")


def test_the_table_has_frames_boxes_and_sizes_of_the_users_file(later, tmp_path):
    later[2].write_csv(tmp_path / "p.csv")
    rows = read_rows(tmp_path / "p.csv")
    assert all(
        json.loads(row["key_frames"]).keys() >= {*row["set"].split("|")} - {""} for row in rows
    )
    boxes = [box for row in rows for box in json.loads(row["boxes"])]
    assert len({box["frame"] for box in boxes}) > STUDY.clip_frames
    for box in boxes:
        size = np.array([box["x1"] - box["x0"], box["y1"] - box["y0"]]) * echo_images.MM_PER_PIXEL
        assert [box["width_mm"], box["height_mm"]] == pytest.approx(size, abs=0.06)
        assert box["score"] >= 0.3


def test_the_image_has_each_box_where_the_table_puts_it(run, later, tmp_path):
    file = next(row.file for row in later[2].rows if row.details["boxes"])
    release = read_release(run.release)
    (row,) = Model(release, rule_for(release.manifest, None)).predict(file, explain=tmp_path).rows
    (path,) = tmp_path.glob("*.key-frames.png")
    drawn = (np.asarray(Image.open(path)) == list(bytes.fromhex(PALETTE[2][1:]))).all(axis=2)
    key_frames = row.details["key_frames"]
    tiles = [np.hsplit(strip, 3) for strip in np.vsplit(drawn, len(key_frames))]
    for box in row.details["boxes"]:
        strip = tiles[list(key_frames).index(box["defect"])]
        tile = strip[key_frames[box["defect"]].index(box["frame"])]
        zoom = tile.shape[1] / COLUMNS
        assert tile[int(zoom * box["y1"]) - 1, int(zoom * box["x1"]) - 1]


def test_the_report_has_the_detector_and_drift_and_the_audit_work(run, later):
    home = run.site("north").path
    assert any("Finding the defect" in page.read_text() for page in home.rglob("*.html"))
    (stored,) = home.rglob("detection.json")
    assert json.loads(stored.read_text())["trained"]
    assert report_drift(later[0], home).patients == 20
    sites = [run.site(name).path for name in HOSPITALS]
    assert verify.audit(run.coordinator.path, sites, release=run.release).ok

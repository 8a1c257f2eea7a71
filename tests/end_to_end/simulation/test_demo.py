"""The demo's output, used as a coordinator and a clinician would use it."""

import json
import re
import shutil

import numpy as np
import pydicom
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

from fedward import load
from fedward_core.errors import FedwardError
from tests.support.browser import browser
from tests.support.command import fedward, read_rows


@pytest.fixture(scope="module")
def summary(demo):
    return json.loads((demo / "summary.json").read_text())


@pytest.fixture(scope="module")
def north(demo):
    return demo / "synthetic-data" / "north"


def test_the_model_learns_and_every_site_is_covered(summary):
    assert summary["status"] == "complete"
    assert all(each["sites"] == ["east", "north", "south"] for each in summary["rounds"])
    for site in summary["sites"].values():
        assert site["auc"]["malignant"] > 0.85
        assert site["coverage"] > 0.85
    # The noise is fresh, and with so few patients it can make one site's thresholds wide.
    assert np.mean([site["decision"]["cleared"] for site in summary["sites"].values()]) > 0.4


def test_the_images_say_that_they_are_synthetic(north):
    image = pydicom.dcmread(next(north.glob("*.dcm")))
    assert "SYNTHETIC" in str(image.PatientName)
    assert "Synthetic" in image.ImageComments


def test_the_summary_is_what_predict_gives_on_the_test_patients(demo, north, summary, tmp_path):
    home = demo / "sites" / "north"
    result = fedward("predict", demo / "release", north, "--home", home, "--csv", tmp_path / "p")
    assert result.returncode == 0, result.stderr
    predicted = {row["file"]: row for row in read_rows(tmp_path / "p")}
    labels = {row["file"]: row["label"] for row in read_rows(north / "labels.csv")}
    files = [row["file"] for row in read_rows(home / "splits.csv") if row["split"] == "test"]
    rows, truth = [predicted[str(north / file)] for file in files], [labels[f] for f in files]
    assert list(rows[0]) == [
        *("file", "prediction", "set", "refer", "p_normal", "p_benign", "p_malignant"),
        *("uncertainty", "unfamiliar", "decision", "p_positive"),
    ]
    sets = [row["set"].split("|") if row["set"] else [] for row in rows]
    site = summary["sites"]["north"]
    assert site["test_patients"] == len(rows)
    assert site["auc"]["malignant"] == pytest.approx(
        roc_auc_score(np.equal(truth, "malignant"), [float(row["p_malignant"]) for row in rows])
    )
    covered = [label in each for label, each in zip(truth, sets, strict=True)]
    assert site["coverage"] == pytest.approx(np.mean(covered))
    assert site["set_size"] == pytest.approx(np.mean([len(each) for each in sets]))
    ruled_out, ill = np.equal([r["refer"] for r in rows], "false"), np.equal(truth, "malignant")
    assert site["decision"]["sensitivity"] == pytest.approx(1 - ruled_out[ill].mean())
    assert site["decision"]["cleared"] == pytest.approx(ruled_out[~ill].mean())


def test_an_image_gets_the_same_answer_alone_as_among_others(demo, north):
    files = sorted(north.glob("*.dcm"))[:20]
    among = load(demo / "release").predict(*files).rows[7]
    (alone,) = load(demo / "release").predict(files[7]).rows
    assert (alone.file, alone.set) == (among.file, among.set)
    assert alone.probabilities == pytest.approx(among.probabilities, abs=1e-4)
    assert alone.uncertainty == pytest.approx(among.uncertainty, rel=1e-3)


def test_a_strange_image_is_referred_and_a_damaged_file_is_skipped(demo, tmp_path):
    squares = np.indices((8, 8)).sum(axis=0) % 2
    colours = np.kron(squares, np.ones((16, 16), int))[..., None] * [255, 0, -255] + [0, 255, 255]
    Image.fromarray(colours.astype(np.uint8)).save(tmp_path / "flag.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "flag.png").read_bytes()[:60])
    predictions = load(demo / "release").predict(tmp_path)
    assert [(row.unfamiliar, row.refer) for row in predictions.rows] == [(True, True)]
    assert [each.file for each in predictions.skipped] == [str(tmp_path / "cut.png")]


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("weights.safetensors", lambda content: content[:-1] + bytes([content[-1] ^ 1])),
        ("model-card.md", lambda content: content + b"Approved for everything."),
        ("release.json", lambda content: content[:-20]),
        (
            "release.json",
            lambda content: content.replace(b'"confidence": 0.8', b'"confidence": 0.7'),
        ),
    ],
)
def test_an_altered_release_is_refused(demo, north, tmp_path, name, spoil):
    release = shutil.copytree(demo / "release", tmp_path / "release")
    (release / name).write_bytes(spoil((release / name).read_bytes()))
    with pytest.raises(FedwardError, match=name):
        load(release).predict(north)


def test_another_studys_thresholds_are_refused(demo, north, make_federation):
    other = make_federation()
    other.run()
    with pytest.raises(FedwardError, match="no thresholds for this release"):
        load(demo / "release", home=other.output.site("a").path).predict(north)


@pytest.mark.parametrize("page", ["report.html", "audit.html"])
def test_a_browser_finds_no_fault_in_the_page(demo, page):
    assert not re.search(r'(src|href)="(?!data:|#)', (demo / page).read_text())
    assert browser().open(demo / page).faults() == []

"""A real study of ejection fractions that learns from stills, and then measures loops too."""

import shutil

import numpy as np
import pytest
from PIL import Image

import fedward
from fedward.demo.breast_sites import save, synthetic_header
from fedward.demo.echo_sites import with_frames
from fedward.demo.heart_images import SYSTOLE, Heart
from fedward_client.calibration.recalibration import read_data_for
from fedward_client.consent.approval import approve
from fedward_client.home import DataSource
from fedward_client.pacs.assessment import assess
from fedward_client.pacs.segmentation import segmentations
from fedward_core.progress import silent
from fedward_core.study.charter import Charter
from fedward_core.study.release import MANIFEST_FILE, SignedManifest, read_release
from fedward_server.studies.store import StudyStore
from fedward_server.studies.submit import submit_recalibration
from tests.support.browser import browser
from tests.support.command import read_rows
from tests.tasks import hearts
from tests.tasks.hearts import FRACTION, SCANNER, results_of, study_folder, value_of


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """One site has numbers, and no outlines."""
    root = tmp_path_factory.mktemp("fraction")
    sources = hearts.three_sites(root)
    sources["numbers"] = DataSource(folder=hearts.write_stills(root / "numbers", 5, 20))
    hearts.rewrite(root / "numbers", lambda rows: [row.update(mask="") for row in rows])
    shutil.rmtree(root / "numbers" / "masks")
    return hearts.finished(root / "out", sources, FRACTION)


@pytest.fixture(scope="module")
def model(run):
    return fedward.load(run.release, home=run.site("large").path)


@pytest.fixture(scope="module")
def later(tmp_path_factory):
    return hearts.write_stills(tmp_path_factory.mktemp("later") / "new", 9, 24)


def write_loop(path, heart, moments):
    frames = (0.8 * heart.frames(moments, SCANNER, np.random.default_rng(0))).astype(np.uint8)
    save(path, with_frames(synthetic_header(path.stem, SCANNER), frames[..., None].repeat(3, 3)))
    return path


def test_the_study_measures_and_decides_at_every_site(run):
    manifest, results = read_release(run.release).manifest, results_of(run)
    assert not manifest.unfit_reasons and hearts.audited(run).ok
    assert value_of(results.figures, "mae") < 5 and results.decision.auc.value > 0.9
    assert value_of(results.figures, "dice", "left ventricle") > 0.85
    assert hearts.summary_of(run)["decision"]["auc"] == results.decision.auc.value
    assert browser().open(run.report).faults() == []
    assert value_of(results_of(run, "numbers").figures, "mae") < 7
    page = browser().open(study_folder(run).path / "report.html")
    assert "mean error of EF" in page.first_screen() and page.faults() == []


def test_stills_are_paired_and_a_missing_or_swapped_phase_is_not_assessed(model, later, tmp_path):
    folder = shutil.copytree(later, tmp_path / "new")
    (folder / "p9-0_ES.png").unlink()
    (folder / "p9-2_ES.png").write_bytes((later / "p9-2_ES.png").read_bytes()[:200])
    swapped = {"p9-1_ED.png": "ES", "p9-1_ES.png": "ED"}
    hearts.rewrite(
        folder, lambda rows: [r.update(phase=swapped.get(r["file"], r["phase"])) for r in rows]
    )
    answers = {each.patient: each for each in model.predict(folder).answers}
    reasons = {"p9-0": "no still marked ES", "p9-1": "no smaller at ES", "p9-2": "p9-2_ES.png"}
    for patient, reason in reasons.items():
        answer = answers.pop(patient)
        assert (answer.decision, answer.value) == (
            "cannot assess",
            None,
        ) and reason in answer.reason
    true = {row["patient"]: float(row["ef"]) for row in read_rows(later / "labels.csv")}
    assert np.mean([abs(each.value - true[name]) for name, each in answers.items()]) < 5
    assert {"negative", "positive"} <= {each.decision for each in answers.values()}
    assert all(
        (e.p_positive > 0.5) == (e.value < 40) and e.low < e.value < e.high
        for e in answers.values()
    )


def test_loops_of_known_fraction_are_measured_at_the_right_frames(run, model, tmp_path):
    # The last is so long that its cached frames would miss the beats.
    loops = {25: (20, 26), 45: (30, 90), 60: (14, 140)}
    files = [
        write_loop(
            tmp_path / f"{ef}.dcm", Heart(ef, (64, 24), 0, 30, 17), 0.7 + np.arange(n) / beat
        )
        for ef, (beat, n) in loops.items()
    ]
    predictions = model.predict(*files, explain=tmp_path / "out" / "why")
    for row, (ef, (beat, count)) in zip(predictions.rows, loops.items(), strict=True):
        assert row.value == pytest.approx(ef, abs=9)
        for key, moment in (("ed_frame", 0), ("es_frame", SYSTOLE)):
            assert abs((0.7 + row.details[key] / beat - moment + 0.5) % 1 - 0.5) < 0.15
        assert row.outline.shape[0] == count and row.outline.any(axis=(1, 2)).sum() == 2
        assert [path.split(".")[-2] for path in row.details["pictures"]] == ["ED", "ES"]
    assert "not been validated on real video" in predictions.notes[-1]
    assessment = assess(model, read_release(run.release).manifest, files[:1], 0)
    assert assessment.summary.startswith("Positive. Work up for EF at most 40. Measured: EF ")
    stored = segmentations(assessment, *assessment.images)
    assert [each.SegmentSequence[0].SegmentLabel for each in stored] == ["left ventricle"] * 2


def test_what_shows_no_beating_ventricle_is_not_assessed(model, tmp_path):
    heart = Heart(55, (64, 24), 0, 30, 17)
    write_loop(tmp_path / "frozen.dcm", heart, [0.1] * 24)
    write_loop(tmp_path / "part.dcm", heart, np.linspace(0.12, 0.26, 12))
    write_loop(tmp_path / "none.dcm", Heart(55, (300, 300), 0, 30, 17), np.arange(24) / 12)
    Image.fromarray(heart.frames([0], SCANNER, np.random.default_rng(0))[0]).save(
        tmp_path / "a.png"
    )
    rows = model.predict(tmp_path).rows
    assert [(row.decision, row.value, row.refer) for row in rows] == [
        ("cannot assess", None, True)
    ] * 4


def test_drift_shows_when_the_intervals_fail_and_a_newcomer_mends_them(run, later, tmp_path):
    home = run.site("large").path
    assert not fedward.drift(later, home=home).promise_failed
    folder = shutil.copytree(later, tmp_path / "new")
    hearts.rewrite(folder, lambda rows: [row.update(ef=float(row["ef"]) + 12) for row in rows])
    assert fedward.drift(folder, home=home).coverage.short == ["EF"]
    figures = fedward.calibrate(run.release, folder, home=tmp_path / "home").results.figures
    assert value_of(figures, "coverage") > 0.7 and value_of(figures, "half_width") > 10


def test_a_recalibration_sets_new_intervals_from_new_patients(run, tmp_path):
    home, names = run.coordinator, ["large", "small", "third", "numbers"]
    (earlier,) = StudyStore(home.path).studies()
    charter = Charter.load(home.study(submit_recalibration(home, earlier, names).charter).charter)
    for seed, name in enumerate(names, 20):
        source = DataSource(folder=hearts.write_stills(tmp_path / name, seed, 14))
        hearts.rewrite(source.folder, lambda rows: [r.update(ef=float(r["ef"]) + 12) for r in rows])
        folder = run.site(name).study(charter.digest())
        SignedManifest.load(run.release / MANIFEST_FILE).save(folder.base)
        data = read_data_for(run.site(name), source, charter, silent)
        approve(run.site(name), charter, source, data.digest())
    before = read_release(run.release).manifest
    after = hearts.conducted(run, charter, tmp_path / "release").state
    assert after.model.digest == before.weights
    assert after.calibration.thresholds(0.8)[0] > 1.5 * before.calibration.thresholds(0.8)[0]

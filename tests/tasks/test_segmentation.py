"""A real study of two structures, and everything that a user then does with its release."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import fedward
from fedward.demo.breast_sites import HOSPITALS, save, synthetic_header
from fedward.demo.echo_images import MM_PER_PIXEL
from fedward.demo.echo_sites import with_frames
from fedward.demo.heart_images import Heart
from fedward_client.check import check_folder
from fedward_client.consent.terms import terms_of
from fedward_client.consent.withdrawal import withdraw
from fedward_client.evaluation.gain import GAIN_FILE, Gain
from fedward_client.inference.decision_rule import rule_for
from fedward_client.inference.export import export
from fedward_client.pacs.assessment import assess
from fedward_client.pacs.segmentation import segmentations
from fedward_core.errors import InputError
from fedward_core.study.release import read_release
from fedward_strategies.recipes.study_file import new_study
from fedward_strategies.secure_sum.averaging import RUNNING, training_ring
from fedward_strategies.starting_weights import seeded_network
from fedward_strategies.tasks.outlines import dice
from tests.support.browser import browser
from tests.support.command import read_rows
from tests.support.dicom_tools import validator_errors
from tests.tasks import hearts
from tests.tasks.hearts import OUTLINES, results_of, study_folder, value_of

WALL = "<b>wall</b>"


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return hearts.three_sites(tmp_path_factory.mktemp("hearts"), structures=2)


@pytest.fixture(scope="module")
def run(sources, tmp_path_factory):
    return hearts.finished(tmp_path_factory.mktemp("outlines"), sources, OUTLINES)


@pytest.fixture(scope="module")
def model(run):
    return fedward.load(run.release, home=run.site("large").path)


def test_the_study_learns_both_structures_and_passes_its_audit(run):
    manifest, figures = read_release(run.release).manifest, results_of(run).figures
    assert not manifest.unfit_reasons
    assert value_of(figures, "dice", "ventricle") > 0.85 and value_of(figures, "dice", WALL) > 0.6
    assert 0 < value_of(figures, "boundary_pixels", "ventricle") < 4
    assert value_of(manifest.evaluation.figures, "dice", "ventricle") > 0.8
    assert [each.of for each in Gain.load(study_folder(run).path / GAIN_FILE).gains] == [
        "ventricle",
        WALL,
    ]
    assert hearts.summary_of(run)["dice"][WALL] == value_of(figures, "dice", WALL)
    page = browser().open(run.report)
    assert "The model is fit" in page.first_screen() and "Dice" in page.first_screen()
    assert page.faults() == [] and hearts.audited(run).ok
    assert 0.2 < results_of(run).membership.value < 0.8
    assert "Dice, ventricle" in (run.release / "model-card.md").read_text()
    terms = terms_of(run.site("large"), manifest.charter)["What the study does"]
    assert any("margin holds 80%" in line for line in terms)


def test_the_sheets_splits_are_the_studys(run, sources):
    declared = {r["file"]: r["split"] for r in read_rows(sources["large"].folder / "labels.csv")}
    assert {r["file"]: r["split"] for r in read_rows(run.site("large").splits)} == declared


def test_masks_are_in_the_originals_pixels_and_margins_hold_their_share(model, later, tmp_path):
    predictions = model.predict(later)
    written = predictions.write_masks(tmp_path / "masks")
    overlaps, held = [], []
    for row in predictions.rows:
        name = written[row.file].name
        drawn, true = (np.asarray(Image.open(f / "masks" / name)) for f in (tmp_path, later))
        margin = Image.open(tmp_path / "masks" / "margins" / name.replace(".png", ".ventricle.png"))
        assert np.array_equal(drawn, row.outline) and set(np.unique(drawn)) == {0, 1, 2}
        assert row.details["ventricle_pixels"] == (drawn == 1).sum()
        overlaps.append(dice(drawn == 1, true == 1))
        held.append(np.asarray(margin)[true == 1].mean())
    assert len(overlaps) == 48 and np.mean(overlaps) > 0.85 and np.mean(held) > 0.8
    predictions.write_csv(tmp_path / "rows.csv")
    assert read_rows(tmp_path / "rows.csv")[0]["prediction"] == f"ventricle|{WALL}"

    predictions.write_masks(tmp_path / "masks")
    true_masks = shutil.copytree(later / "masks", tmp_path / "true")
    with pytest.raises(InputError, match="is no prediction"):
        predictions.write_masks(true_masks)
    assert all(
        p.read_bytes() == (later / "masks" / p.name).read_bytes() for p in true_masks.iterdir()
    )


def test_dicom_with_a_scale_gets_sizes_in_mm_and_noise_is_unfamiliar(run, model, tmp_path):
    random, scanner = np.random.default_rng(0), HOSPITALS["north"].scanner
    heart = Heart(55, (64, 24), 0, 30, 16)
    frames = (0.8 * heart.frames([0, 0, 0], scanner, random)).astype(np.uint8)
    save(
        tmp_path / "a.dcm",
        with_frames(synthetic_header("a", scanner), frames[..., None].repeat(3, 3)),
    )
    Image.fromarray(random.integers(0, 256, (90, 70, 3), np.uint8)).save(tmp_path / "b.png")
    inputs = tmp_path / "a.dcm", tmp_path / "b.png"
    clip, noise = model.predict(*inputs, explain=tmp_path / "out" / "why").rows
    assert clip.outline.shape == frames.shape
    assert clip.details["ventricle_mm2"] == pytest.approx(
        np.pi * 30 * 16 * MM_PER_PIXEL**2, rel=0.2
    )
    assert clip.details["ventricle_diameter_mm"] == pytest.approx(60 * MM_PER_PIXEL, rel=0.15)
    assert Image.open(clip.details["pictures"][0]).size == frames.shape[:0:-1]
    assert noise.unfamiliar and noise.refer and noise.outline.shape == (90, 70)
    assert noise.details["ventricle_mm2"] is None

    assessment = assess(model, read_release(run.release).manifest, inputs[:1], 0)
    (finding,), across = assessment.findings, clip.details["ventricle_diameter_mm"]
    assert finding.text.startswith(f"Outlined: ventricle ({across} mm")
    assert not finding.probabilities
    first = segmentations(assessment, *finding.images)[0]
    assert np.array_equal(first.pixel_array, [clip.outline[0] == number for number in (1, 2)])
    first.save_as(tmp_path / "seg.dcm")
    assert not shutil.which("dciodvfy") or validator_errors(tmp_path / "seg.dcm") == []


def test_drift_and_a_newcomer_count_the_margins_coverage(run, later, tmp_path):
    findings = fedward.drift(later, home=run.site("large").path)
    assert findings.coverage.own.patients == 24 and not findings.promise_failed
    assert set(findings.coverage.outcomes) == {"ventricle", WALL}
    done = fedward.calibrate(run.release, later, home=tmp_path)
    assert 0.76 < value_of(done.results.figures, "coverage", "ventricle") < 1
    assert fedward.load(run.release, home=tmp_path).notes == ()
    bare = shutil.copytree(
        later, tmp_path / "bare", ignore=shutil.ignore_patterns("masks", "*.csv")
    )
    assert fedward.calibrate(run.release, bare, home=tmp_path / "other").results.figures == ()


def test_onnx_draws_the_same_outline(run, model, later, tmp_path):
    release, file = read_release(run.release), later / "p9-0_ED.png"
    export(release, b"", rule_for(release.manifest, None), tmp_path)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    outline, margin = session.run(["outline", "margin"], {"pixels": model.pixels(file)[None]})
    assert set(np.unique(outline)) == {0, 1, 2} and margin[0, 0, 0][outline[0, 0] == 1].all()
    assert json.loads((tmp_path / "model.json").read_text())["task"] == "segmentation"


def test_the_report_shows_cases_until_their_patient_withdraws(run):
    report = study_folder(run).path / "report.html"
    page = browser().open(report)
    assert "Dice, ventricle" in page.first_screen() and page.faults() == []
    assert WALL in page.text("#figures") and "Bland-Altman" in page.text("figcaption")
    file = page.texts(".gallery figcaption")[-1].split()[-1]
    withdraw(run.site("large"), file.partition("_")[0])
    assert file not in report.read_text() and "the patient withdrew" in report.read_text()


def test_check_makes_a_wrong_mask_a_must(tmp_path):
    folder = hearts.write_stills(tmp_path / "site", 3, 6, structures=2)
    Image.new("L", (20, 20)).save(folder / "masks" / "p3-0_ED.png")
    Image.new("L", (128, 112), 7).save(folder / "masks" / "p3-1_ED.png")
    Image.new("L", (128, 112)).save(folder / "masks" / "p3-2_ED.png")
    hearts.rewrite(folder, lambda rows: rows[-1].update(mask=""))
    checked = check_folder(folder, new_study(**OUTLINES), cache=tmp_path / "c", out=tmp_path / "o")
    wrong_size, unknown = (each.reason for each in checked.skipped if each.blocking)
    assert "20 by 20 pixels" in wrong_size and "the values 7" in unknown
    assert [each.used for each in checked.counts.classes] == [8, 8]
    assert checked.counts.unlabelled == 1 and "an empty mask" in checked.report.read_text()


def test_each_structure_starts_with_as_many_weights_for_it_as_against():
    """With none for it, a small structure was never outlined at all."""
    weight = seeded_network(new_study(**OUTLINES)).head.weight
    assert (weight > 0).sum(1).tolist() == (weight < 0).sum(1).tolist() == [16, 16]


def test_the_decoders_batch_statistics_fit_a_sum_after_long_training():
    """Pooled training on real hearts once grew a variance to 50,000."""
    network, maps = seeded_network(new_study(**OUTLINES)).train(), 300 * torch.randn(8, 64, 6, 6)
    norm, ring = network.decoder.blocks[0].conv1[1], training_ring(network.layout)
    for _ in range(60):
        trained = norm(maps)
    assert norm.running_var.max() < 2 ** ring.segments[RUNNING].whole_bits / 20
    assert torch.allclose(norm.eval()(maps), trained, atol=0.05)

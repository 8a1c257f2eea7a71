"""Every page of one small real study that asks a clinical question."""

import numpy as np
import pytest
from PIL import Image

import fedward
from fedward.simulation.output import Output
from fedward_client.check import check_folder
from fedward_client.evaluation.report import write_pictures_only_report
from fedward_client.evaluation.results import SiteResults, Unlabelled
from fedward_client.home import DataSource
from fedward_core.files import write_csv
from fedward_strategies.audit.report import html
from fedward_strategies.audit.verify import audit
from fedward_strategies.recipes.study_file import new_study
from tests.reports.pages import changed
from tests.support.small_study import TINY, run_in_process

CLASSES = ("良性", "恶性")
STUDY = new_study(
    name="question",
    classes=CLASSES,
    positive=CLASSES[1],
    trainable="head",
    pooling=("mean", "spread"),
    rounds=8,
    repeatable=True,
    check_labels=False,
    **TINY | {"modality": "chest-xray"},
)


def write_images(folder, seed, count, labels=CLASSES):
    """Every second one has a bright square."""
    folder.mkdir()
    for number, pixels in enumerate(np.random.default_rng(seed).integers(20, 120, (count, 32, 32))):
        pixels[8:24, 8:24] += 130 * (number % 2)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    rows = [(f"{n}.png", labels[n % 2], f"p{seed}-{n}") for n in range(count)]
    write_csv(folder / "labels.csv", ("file", "label", "patient"), rows)
    return folder


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    root = tmp_path_factory.mktemp("question")
    sources = {
        name: DataSource(folder=write_images(root / name, seed, count))
        for seed, (name, count) in enumerate({"large": 140, "b": 40, "c": 40}.items())
    }
    return run_in_process(STUDY, sources, Output(root / "out"))


def test_the_site_report_and_the_card_answer_the_question(output, browser):
    (folder,) = output.site("large").studies()
    cases = SiteResults.load(folder.results).decision.positives
    page = browser.open(folder.path / "report.html")
    assert page.text(".headline").startswith("Fit to use here")
    assert f" of {cases} 恶性 cases missed" in page.first_screen()
    assert "The promise is therefore approximate" in page.text()
    assert "so each sum is mostly its own" in page.text()
    assert page.faults() == []
    card = (output.release / "model-card.md").read_text("utf-8")
    assert "### The clinical question: 恶性, or not?" in card and "made repeatable" in card


def test_missed_disease_heads_a_drift_report_on_unchanged_images(output, browser, tmp_path):
    home = output.site("large").path
    honest = fedward.drift(write_images(tmp_path / "honest", 7, 40), home=home)
    assert not honest.promise_failed and honest.referred.value == pytest.approx(0.5, abs=0.15)
    found = fedward.drift(write_images(tmp_path / "swapped", 7, 40, CLASSES[::-1]), home=home)
    assert found.verdict == honest.verdict != "drift"
    page = browser.open(found.report)
    assert page.text(".banner.bad").startswith("Promise failed. The labels show that too much")
    assert len(page.texts("#earlier img")) == len(page.texts("#recent img")) == 3
    assert page.faults() == []


def test_a_newcomer_gets_a_judgement_too(output, browser, tmp_path):
    own = write_images(tmp_path / "own", 8, 60)
    page = browser.open(fedward.calibrate(output.release, own, home=tmp_path / "home").report)
    assert " of 30 恶性 cases missed" in page.first_screen()
    assert "How far are we from the federation?" in page.text()
    assert page.faults() == []


def test_a_site_without_labels_is_told_that_nothing_is_shown(output, browser):
    home = output.site("b")
    (folder,) = home.studies()
    results = SiteResults.load(folder.results)
    changed(results, patients=dict.fromkeys(results.patients, 0)).save(folder.results)
    page = browser.open(write_pictures_only_report(home, folder, folder.manifest(), Unlabelled()))
    assert page.text(".headline").startswith("Not shown to be fit")
    assert page.faults() == []


def test_the_audit_and_the_data_check_fit(output, browser, tmp_path):
    (path := tmp_path / "audit.html").write_text(html(audit(output.coordinator.path)), "utf-8")
    browser.open(path).run("document.querySelector('details').open = true")
    assert browser.faults() == []
    folder = write_images(tmp_path / "data", 9, 12, ("良性", "no-such-class-" * 8))
    checked = check_folder(folder, STUDY, cache=tmp_path / "cache", out=tmp_path / "out")
    assert browser.open(checked.report).faults() == []
